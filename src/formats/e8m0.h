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
};

}  // namespace qfuse::formats
