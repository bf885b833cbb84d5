// Tables between the formats' codes and their values.
#pragma once

#include <array>

#include "core/data_type.h"
#include "core/sizes.h"

namespace qfuse::cpu {

// The values of a format's codes, in the forms that the look-up instructions want. Every value is exact in bf16.
struct alignas(kCacheLine) CodeTable {
  std::array<uint16_t, 256> bf16;  // a 4-bit format's sixteen repeat
  // The halves of bf16's first 128 entries. In a float8 format the others repeat those with the sign bit set, except
  // perhaps 0x80.
  std::array<uint8_t, 128> low_bytes;
  std::array<uint8_t, 128> high_bytes;
  bool negative_zero_is_nan;
};

// For one of kCodeTypes. The kernels for fp16 and bf16 weights need no table, and get an empty one.
const CodeTable& code_table(DataType type);

// Element `index` of a run of 8-bit or 4-bit codes.
inline uint8_t code_at(const std::byte* codes, DataType type, int64_t index) {
  return static_cast<uint8_t>(bits_of(type) == 4 ? codes[index / 2] >> (4 * (index % 2)) & std::byte{0xF}
                                                 : codes[index]);
}

template <typename Format>
concept HasEncodingTable = requires {
  Format::kDecidingBits;
};

// For such a format: the code of a finite float, indexed by its deciding bits.
const uint8_t* encoding_table(DataType type);

}  // namespace qfuse::cpu
