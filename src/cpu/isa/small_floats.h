// SmallFloat's conversions, on every lane. They take finite values and codes only.
#pragma once

#include "cpu/isa/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Format>
constexpr int kSignShift = 31 - __builtin_ctz(Format::kSign);

// Ties to even; saturates.
template <typename Format>
U32 codes_of(F32 value) {
  const auto magnitude = as<F32>(magnitudes(value));
  const U32 subnormal = as<U32>(magnitude + Format::kSubnormalRounder) - as<uint32_t>(Format::kSubnormalRounder);
  const U32 normal = shift_right_rounded<Format::kDroppedBits>(as<U32>(magnitude) - Format::kRebias);
  const U32 code = magnitude < Format::kSmallestNormal ? subnormal : normal;
  const U32 largest = splat(Format::kLargestCode);
  return (code < largest ? code : largest) | (as<U32>(value) >> kSignShift<Format> & Format::kSign);
}

template <typename Format>
F32 values_of(U32 codes) {
  const U32 size = codes & ~Format::kSign;
  const F32 normal = as<F32>((size << Format::kDroppedBits) + Format::kRebias);
  const F32 magnitude =
      as<I32>(size) < (1 << Format::kMantissaBits) ? to_float(as<I32>(size)) * Format::kSmallest : normal;
  return as<F32>(as<U32>(magnitude) | (codes << kSignShift<Format> & formats::kFloat32Sign));
}

}  // namespace qfuse::cpu::QFUSE_TARGET
