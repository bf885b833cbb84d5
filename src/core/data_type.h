// The sizes and names of element types.
#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "formats/table.h"

namespace qfuse {

// One more than the largest value of DataType.
constexpr size_t kTypeCount = formats::kTable.size();

// Each type's log2(bits), in three bits. Unlike the table, a number can be read in GPU code, and without a load.
constexpr __uint128_t kLogBits = [] {
  __uint128_t packed = 0;
  for (const formats::Facts& row : formats::kTable)
    packed |= __uint128_t(std::countr_zero(static_cast<unsigned>(row.bits))) << 3 * static_cast<int>(row.type);
  return packed;
}();

// These two are for a type that is in the table.
[[gnu::always_inline]] constexpr int bits_of(DataType type) {
  return 1 << (kLogBits >> 3 * static_cast<int>(type) & 7);
}
// The bytes that `count` elements take.
[[gnu::always_inline]] constexpr int64_t bytes_of(DataType type, int64_t count = 1) {
  return (count * bits_of(type) + 7) >> 3;
}

constexpr bool is_layer_float(DataType type) {
  constexpr TypeSet kTypes = kLayerFloats;
  return kTypes.contains(type);
}

inline void append(std::string& text, DataType type) {
  const formats::Facts* const facts = formats::facts_of(type);
  text += facts == nullptr ? "an unknown type" : facts->name;
}

}  // namespace qfuse
