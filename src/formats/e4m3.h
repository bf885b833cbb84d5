// FLOAT8_E4M3FN: no infinities, and one NaN of each sign.
#pragma once

#include "formats/facts.h"
#include "formats/float32.h"

namespace qfuse::formats {

struct E4M3 : SmallFloat<3, 7> {
  static constexpr Facts kFacts{.type = DataType::e4m3,
                                .name = "e4m3",
                                .bits = 8,
                                .kind = Kind::floating,
                                .array_name = "float8_e4m3fn",
                                .float_scales = true,
                                .mx_scales = true};
  static constexpr uint32_t kSign = 0x80;
  static constexpr uint32_t kNaN = 0x7F;
  static constexpr uint32_t kLargestCode = 0x7E;
  static constexpr float kLargest = 448;

  static constexpr float decode(uint8_t code) {
    const uint32_t size = code & ~kSign;
    const float magnitude = size == kNaN ? float_of_bits(kFloat32NaN) : magnitude_of(size);
    return (code & kSign) != 0 ? -magnitude : magnitude;
  }

  // Ties to even; saturates.
  static constexpr uint8_t encode(float value) {
    return (is_negative(value) ? kSign : 0) | (is_nan(value) ? kNaN : nearest_code(value, kLargestCode));
  }
};

}  // namespace qfuse::formats
