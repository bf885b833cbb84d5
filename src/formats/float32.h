// The bits of an fp32 number, and what the narrower IEEE-like formats have in common.
#pragma once

#include <bit>
#include <cfloat>
#include <cstdint>

namespace qfuse::formats {

constexpr uint32_t kFloat32Sign = 0x80000000;
constexpr uint32_t kFloat32Infinity = 0x7F800000;
constexpr uint32_t kFloat32NaN = 0x7FC00000;
constexpr int kFloat32MantissaBits = 23;
constexpr int kFloat32Bias = 127;

constexpr uint32_t bits_of_float(float value) { return std::bit_cast<uint32_t>(value); }
constexpr float float_of_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
constexpr uint32_t magnitude_bits(float value) { return bits_of_float(value) & ~kFloat32Sign; }
constexpr bool is_nan(float value) { return magnitude_bits(value) > kFloat32Infinity; }
constexpr bool is_negative(float value) { return (bits_of_float(value) & kFloat32Sign) != 0; }

// For exponents from -126 to 127.
constexpr float power_of_two(int exponent) {
  return float_of_bits(static_cast<uint32_t>(exponent + kFloat32Bias) << kFloat32MantissaBits);
}

// Drops the low `count` bits, rounding to nearest with ties to even.
constexpr uint32_t shift_right_rounded(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

// The scale that takes sizes up to `largest` to codes up to `top`; NaN if `largest` is not finite. Where the nearest
// quotient would make top * scale overflow, it is the float below. Always inlined, since kernels call it.
[[gnu::always_inline]] constexpr float scale_for(float largest, float top) {
  if (!(largest <= FLT_MAX)) return __builtin_bit_cast(float, kFloat32NaN);
  const float scale = largest / top;
  return scale * top <= FLT_MAX ? scale : __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, scale) - 1);
}

// Ties to even; NaN gives 0. The limits are below 2^22 in size.
constexpr int32_t nearest_integer(float value, float least, float most) {
  // Adding this leaves the integer, correctly rounded, in the low bits of the sum.
  constexpr float kRounder = 0x1.8p23F;
  const float clamped = is_nan(value) ? 0 : value < least ? least : value > most ? most : value;
  return static_cast<int32_t>(bits_of_float(clamped + kRounder) - bits_of_float(kRounder));
}

// The finite, unsigned part of a format with subnormals. Signs and special codes are each format's own business.
template <int kMantissa, int kExponentBias>
struct SmallFloat {
  static constexpr int kMantissaBits = kMantissa;
  static constexpr int kDroppedBits = kFloat32MantissaBits - kMantissa;
  static constexpr uint32_t kRebias = static_cast<uint32_t>(kFloat32Bias - kExponentBias) << kFloat32MantissaBits;
  static constexpr float kSmallestNormal = power_of_two(1 - kExponentBias);
  static constexpr float kSmallest = power_of_two(1 - kExponentBias - kMantissa);
  // Adding this leaves the count of subnormal steps, correctly rounded, in the low bits of the sum.
  static constexpr float kSubnormalRounder = kSmallest * power_of_two(kFloat32MantissaBits);

  static constexpr float magnitude_of(uint32_t code) {
    return code < (1U << kMantissa) ? static_cast<float>(code) * kSmallest
                                    : float_of_bits((code << kDroppedBits) + kRebias);
  }

  // The nearest code to |value|, ties to even, but at most `limit`.
  static constexpr uint32_t nearest_code(float value, uint32_t limit) {
    const float magnitude = float_of_bits(magnitude_bits(value));
    const uint32_t code = magnitude < kSmallestNormal
                              ? bits_of_float(magnitude + kSubnormalRounder) - bits_of_float(kSubnormalRounder)
                              : shift_right_rounded(magnitude_bits(value) - kRebias, kDroppedBits);
    return code < limit ? code : limit;
  }
};

}  // namespace qfuse::formats
