// IEEE half precision.
#pragma once

#include "formats/float32.h"

namespace qfuse::formats {

struct Float16 : SmallFloat<10, 15> {
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kInfinity = 0x7C00;
  static constexpr uint32_t kNaN = 0x7E00;
  static constexpr float kLargest = 65504;

  static constexpr float decode(uint16_t code) {
    const uint32_t size = code & ~kSign;
    const float magnitude =
        size < kInfinity ? magnitude_of(size) : float_of_bits(size == kInfinity ? kFloat32Infinity : kFloat32NaN);
    return (code & kSign) != 0 ? -magnitude : magnitude;
  }

  // Ties to even; overflows to infinity.
  static constexpr uint16_t encode(float value) {
    return (is_negative(value) ? kSign : 0) | (is_nan(value) ? kNaN : nearest_code(value, kInfinity));
  }
};

}  // namespace qfuse::formats
