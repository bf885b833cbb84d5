// FLOAT4_E2M1. Two elements share a byte, the even-indexed one in the low half.
#pragma once

#include "formats/facts.h"
#include "formats/float32.h"

namespace qfuse::formats {

struct E2M1 : SmallFloat<1, 1> {
  static constexpr Facts kFacts{.type = DataType::e2m1,
                                .name = "e2m1",
                                .bits = 4,
                                .kind = Kind::floating,
                                .array_name = "float4_e2m1fn_x2",
                                .as_bytes = true,
                                .mx_scales = true};
  static constexpr uint32_t kSign = 0x8;
  static constexpr uint32_t kLargestCode = 0x7;
  static constexpr float kLargest = 6;

  static constexpr float decode(uint8_t code) {
    const float magnitude = magnitude_of(code & kLargestCode);
    return (code & kSign) != 0 ? -magnitude : magnitude;
  }

  // Ties to even; saturates. The format has no NaN, which gives 0.
  static constexpr uint8_t encode(float value) {
    return is_nan(value) ? 0 : (is_negative(value) ? kSign : 0) | nearest_code(value, kLargestCode);
  }
};

}  // namespace qfuse::formats
