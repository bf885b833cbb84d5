#include "core/text.h"

#include <array>
#include <charconv>
#include <cstdio>

namespace qfuse {

void append(std::string& text, double value) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

void append(std::string& text, Quoted quoted) {
  constexpr size_t kMostShown = 128;
  text += '"';
  for (const char letter : quoted.value.substr(0, kMostShown)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= ' ' && byte < 0x7F) {
      text += letter;
    } else {
      std::array<char, 5> escape{};
      text.append(escape.data(), std::snprintf(escape.data(), escape.size(), "\\x%02X", byte));
    }
  }
  text += quoted.value.size() > kMostShown ? "\"..." : "\"";
}

}  // namespace qfuse
