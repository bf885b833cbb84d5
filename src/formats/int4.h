// Two's complement integers from -8 to 7. Two share a byte, the even-indexed one in the low half.
#pragma once

#include "formats/facts.h"
#include "formats/float32.h"

namespace qfuse::formats {

struct Int4 {
  // Its scales have fp32's range in half the bits. Their precision costs nothing, as the codes are chosen after them.
  static constexpr Facts kFacts{.type = DataType::int4,
                                .name = "int4",
                                .bits = 4,
                                .kind = Kind::signed_integer,
                                .as_bytes = true,
                                .float_scales = true,
                                .scale_type = DataType::bfloat16};
  static constexpr float kLeast = -8;
  static constexpr float kLargest = 7;

  static constexpr float decode(uint8_t code) { return static_cast<float>(((code & 0xF) ^ 8) - 8); }

  // Ties to even; saturates. NaN gives 0.
  static constexpr uint8_t encode(float value) { return nearest_integer(value, kLeast, kLargest) & 0xF; }
};

}  // namespace qfuse::formats
