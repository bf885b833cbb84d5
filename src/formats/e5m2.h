// FLOAT8_E5M2: the top byte of an IEEE half.
#pragma once

#include "formats/facts.h"
#include "formats/float16.h"

namespace qfuse::formats {

struct E5M2 : SmallFloat<2, 15> {
  static constexpr Facts kFacts{.type = DataType::e5m2,
                                .name = "e5m2",
                                .bits = 8,
                                .kind = Kind::floating,
                                .array_name = "float8_e5m2",
                                .float_scales = true,
                                .mx_scales = true};
  static constexpr uint32_t kSign = 0x80;
  static constexpr uint32_t kInfinity = 0x7C;
  static constexpr uint32_t kLargestCode = 0x7B;
  static constexpr float kLargest = 57344;

  static constexpr float decode(uint8_t code) { return Float16::decode(code << 8); }

  // Ties to even; a finite value saturates.
  static constexpr uint8_t encode(float value) {
    if (magnitude_bits(value) >= kFloat32Infinity) return Float16::encode(value) >> 8;
    return (is_negative(value) ? kSign : 0) | nearest_code(value, kLargestCode);
  }
};

}  // namespace qfuse::formats
