#include "problem/exchange.h"

#include <array>

namespace qfuse {

void append(std::string& text, ExchangeKind kind) {
  constexpr std::array kNames{"plain", "int8", "FP8 (E4M3FN)", "FP8 (E5M2)"};
  text += kNames.at(static_cast<size_t>(kind));
}

void append(std::string& text, Reduction reduction) {
  constexpr std::array kNames{"sum", "product", "max", "min"};
  text += kNames.at(static_cast<size_t>(reduction));
}

}  // namespace qfuse
