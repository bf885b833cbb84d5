// The exponential function on vectors.
#pragma once

#include "cpu/isa/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {

// By Horner's rule, from the highest power down.
template <int kCount>
F32 polynomial(F32 x, const float (&coefficients)[kCount]) {
  F32 sum = splat(coefficients[0]);
  unrolled<kCount - 1>([&](int index) { sum = multiply_add(sum, x, splat(coefficients[index + 1])); });
  return sum;
}

// Within about 1 ulp from -87 to 88.3. From 88.4 to 89 it gives infinity, and further out nonsense. It keeps a NaN.
inline F32 exponential_in_range(F32 x) {
  // At this size a float's last bit is worth 1, so adding it leaves the nearest integer, plus the bias, in the low
  // bits.
  constexpr float kRounder = 0x1.8p23F + formats::kFloat32Bias;
  constexpr float kLog2OfE = 1.44269504F;
  // ln 2 in two parts, of which the first is so short that its multiples are exact.
  constexpr float kLn2High = 0x1.63p-1F;
  constexpr float kLn2Low = -2.12194440e-4F;
  // The minimax fit of (exp(r) - 1 - r) / r^2 for |r| up to ln 2 / 2.
  constexpr float kCurve[]{0.001381457F, 0.00836873837F, 0.0416683899F, 0.166665205F, 0.499999934F};

  const F32 rounded = multiply_add(x, splat(kLog2OfE), splat(kRounder));
  const F32 power = rounded - kRounder;
  const F32 r = multiply_add(power, splat(-kLn2Low), multiply_add(power, splat(-kLn2High), x));
  return (multiply_add(r * r, polynomial(r, kCurve), r) + 1.0F) *
         as<F32>(as<U32>(rounded) << formats::kFloat32MantissaBits);
}

// Below -87 it gives 0, and above 88 infinity.
inline F32 exponential(F32 x) {
  return x < -87.0F ? F32{} : x > 88.0F ? splat(__builtin_inff()) : exponential_in_range(x);
}

// -x, within the exponential's range. As integers the floats of each sign order by size, which makes a quick clamp,
// but loses a NaN.
inline F32 silu_exponent(F32 x) {
  const auto bits = as<I32>(-x);
  const auto top = as<I32>(splat(89.0F));
  const auto below_top = as<U32>(bits < top ? bits : top);
  const auto bottom = as<U32>(splat(-87.0F));
  return as<F32>(below_top < bottom ? below_top : bottom);
}

// silu(x) = x / silu_divisor(silu_exponent(x)).
inline F32 silu_divisor(F32 exponent) { return 1.0F + exponential_in_range(exponent); }

}  // namespace qfuse::cpu::QFUSE_TARGET
