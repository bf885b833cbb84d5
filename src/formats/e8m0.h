// FLOAT8_E8M0, the scale of an MX block: 2^(code - 127), with no zero and no sign.
#pragma once

#include "formats/float32.h"

namespace qfuse::formats {

struct E8M0 {
  static constexpr uint8_t kNaN = 0xFF;

  static constexpr float decode(uint8_t code) {
    if (code == kNaN) return float_of_bits(kFloat32NaN);
    // 2^-127 is subnormal in fp32.
    return code == 0 ? power_of_two(-126) / 2 : power_of_two(code - kFloat32Bias);
  }

  // The scale for sizes up to the float with these bits, and codes up to `top`. By OCP's rule it takes them to top's
  // power of two, so some may saturate. With `ceil` none does, unless a code times that scale would overflow.
  [[gnu::always_inline]] static constexpr uint8_t scale_for(uint32_t largest, uint32_t top, bool ceil) {
    constexpr uint32_t kMantissa = (1U << kFloat32MantissaBits) - 1;
    const auto exponent = static_cast<int>(largest >> kFloat32MantissaBits);
    if (exponent == kNaN) return kNaN;
    const bool up = ceil && (largest & kMantissa) > (top & kMantissa) && exponent < kNaN - 1;
    const int code = exponent + (up ? 1 : 0) - (static_cast<int>(top >> kFloat32MantissaBits) - kFloat32Bias);
    return code > 0 ? code : 0;
  }
};

}  // namespace qfuse::formats
