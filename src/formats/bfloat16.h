// The top half of an fp32 number.
#pragma once

#include "formats/float32.h"

namespace qfuse::formats {

struct BFloat16 {
  static constexpr uint16_t kNaN = kFloat32NaN >> 16;

  static constexpr float decode(uint16_t code) { return float_of_bits(static_cast<uint32_t>(code) << 16); }

  // Ties to even; overflows to infinity.
  static constexpr uint16_t encode(float value) {
    return is_nan(value) ? kNaN : shift_right_rounded(bits_of_float(value), 16);
  }
};

}  // namespace qfuse::formats
