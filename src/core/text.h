// Builds messages. A type joins in by declaring `append(std::string&, T)` in its own namespace.
#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse {

inline void append(std::string& text, std::string_view part) { text += part; }

template <std::integral Integer>
void append(std::string& text, Integer value) {
  text += std::to_string(value);
}

void append(std::string& text, double value);

// A caller's string, shown in quotes with its control characters escaped and its length limited.
struct Quoted {
  std::string_view value;
};
void append(std::string& text, Quoted quoted);

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// "a", "a or b", "a, b or c".
template <typename Range>
std::string listed(const Range& items, std::string_view last_separator = " or ") {
  std::string text;
  auto remaining = std::size(items);
  for (const auto& item : items) {
    append(text, item);
    --remaining;
    if (remaining > 0) text += remaining > 1 ? ", " : last_separator;
  }
  return text;
}

// The same for choices that may happen to be equal, each of which is named once.
template <typename Range>
std::string listed_once(const Range& items) {
  std::vector<std::string> distinct;
  for (const auto& item : items) {
    if (std::ranges::find(distinct, cat(item)) == distinct.end()) distinct.push_back(cat(item));
  }
  return listed(distinct);
}

}  // namespace qfuse
