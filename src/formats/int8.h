// Two's complement bytes, in the form of the other formats.
#pragma once

#include "formats/facts.h"
#include "formats/float32.h"

namespace qfuse::formats {

struct Int8 {
  static constexpr Facts kFacts{
      .type = DataType::int8, .name = "int8", .bits = 8, .kind = Kind::signed_integer, .float_scales = true};
  static constexpr float kLargest = 127;

  static constexpr float decode(uint8_t code) { return static_cast<int8_t>(code); }

  // Ties to even; saturates. NaN gives 0.
  static constexpr uint8_t encode(float value) { return nearest_integer(value, -128, kLargest); }
};

}  // namespace qfuse::formats
