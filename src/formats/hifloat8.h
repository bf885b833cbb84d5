// HiFloat8 (arXiv 2409.16626). After the sign, a prefix says how many exponent bits follow, and what is left is the
// mantissa. The exponent is a sign, a hidden 1 and the remaining bits, so codes are not in order of value.
#pragma once

#include "formats/facts.h"
#include "formats/float32.h"

namespace qfuse::formats {

struct HiFloat8 {
  static constexpr Facts kFacts{.type = DataType::hifloat8,
                                .name = "hifloat8",
                                .bits = 8,
                                .kind = Kind::floating,
                                .as_bytes = true,
                                .float_scales = true};
  static constexpr uint32_t kSign = 0x80;
  static constexpr uint32_t kNaN = 0x80;  // where -0 would be
  static constexpr uint32_t kInfinity = 0x6F;
  static constexpr uint32_t kLargestCode = 0x6E;
  static constexpr float kLargest = 32768;
  // The last value with three mantissa bits. Those above it have two, and then one.
  static constexpr float kTop = 15;
  // Ties go away from zero, so the sign, the exponent and four mantissa bits are enough.
  static constexpr int kDecidingBits = 13;

  static constexpr float decode(uint8_t code) {
    if (code == kNaN) return float_of_bits(kFloat32NaN);
    const float magnitude = magnitude_of(code & ~kSign);
    return (code & kSign) != 0 ? -magnitude : magnitude;
  }

  // Ties away from zero; a finite value saturates.
  static constexpr uint8_t encode(float value) {
    if (is_nan(value)) return kNaN;
    const uint32_t code = nearest_code(magnitude_bits(value));
    return code != 0 && is_negative(value) ? kSign | code : code;
  }

 private:
  // Codes 1 to 7 are the powers of two just below the smallest normal number.
  static constexpr int kSubnormalBias = 23;
  static constexpr int kLeastNormalExponent = -15;

  // Both take the number of exponent bits.
  static constexpr uint32_t prefix_for(int width) { return width < 2 ? 0x08U << width : 0x20U * (width - 1); }
  static constexpr int mantissa_bits_for(int width) { return width < 3 ? 3 : 5 - width; }

  static constexpr int exponent_of(uint32_t bits) {
    return static_cast<int>(bits >> kFloat32MantissaBits) - kFloat32Bias;
  }
  // Not std::bit_width, which rests on a builtin that device code lacks.
  static constexpr int width_for(int exponent) {
    const int size = exponent < 0 ? -exponent : exponent;
    return size < 2 ? size : size < 4 ? 2 : size < 8 ? 3 : 4;
  }

  static constexpr float magnitude_of(uint32_t code) {
    if (code == kInfinity) return float_of_bits(kFloat32Infinity);
    if (code < prefix_for(0)) return code == 0 ? 0 : power_of_two(static_cast<int>(code) - kSubnormalBias);
    int width = 4;
    while (code < prefix_for(width)) --width;
    const int mantissa_bits = mantissa_bits_for(width);
    const int field = static_cast<int>((code - prefix_for(width)) >> mantissa_bits);
    const int top = (1 << width) / 2;
    const int exponent = field < top ? top + field : -field;
    const uint32_t mantissa = code & ((1U << mantissa_bits) - 1);
    return float_of_bits(bits_of_float(power_of_two(exponent)) | mantissa << (kFloat32MantissaBits - mantissa_bits));
  }

  static constexpr uint32_t nearest_code(uint32_t bits) {
    if (bits == kFloat32Infinity) return kInfinity;
    if (bits >= bits_of_float(kLargest)) return kLargestCode;
    if (exponent_of(bits) <= -kSubnormalBias) return exponent_of(bits) == -kSubnormalBias ? 1 : 0;
    const int kept = exponent_of(bits) < kLeastNormalExponent ? 0 : mantissa_bits_for(width_for(exponent_of(bits)));
    const uint32_t step = 1U << (kFloat32MantissaBits - kept);
    const uint32_t rounded = (bits + step / 2) & ~(step - 1);

    const int exponent = exponent_of(rounded);
    if (exponent < kLeastNormalExponent) return exponent + kSubnormalBias;
    const int width = width_for(exponent);
    const int mantissa_bits = mantissa_bits_for(width);
    const uint32_t field = exponent < 0 ? -exponent : exponent - (1 << width) / 2;
    const uint32_t mantissa = (rounded >> (kFloat32MantissaBits - mantissa_bits)) & ((1U << mantissa_bits) - 1);
    return prefix_for(width) | field << mantissa_bits | mantissa;
  }
};

}  // namespace qfuse::formats
