// The arithmetic of the norm's later passes, as functions of a place in the run.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <DataType kType, typename Lanes>
F32 normalized(const float* x, const Normalization& by, Lanes at) {
  const F32 standard = multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift));
  return multiply_add(standard, load<kType>(by.gamma, at), by.beta == nullptr ? F32{} : load<kType>(by.beta, at));
}

template <DataType kType, DataType kScaleType, bool kDivide>
auto scaled_values(const float* x, Normalization by) {
  return [=](auto at) {
    const F32 y = normalized<kType>(x, by, at);
    F32 value = kDivide ? y / load<kScaleType>(by.scales, at) : y * load<kScaleType>(by.scales, at);
    if (by.zero_points != nullptr) value += load<kScaleType>(by.zero_points, at);
    return value;
  };
}

template <DataType kType>
auto smoothed_values(const float* x, Normalization by, float* t) {
  return [=](auto at) {
    F32 value = normalized<kType>(x, by, at);
    if (by.scales != nullptr) value *= load<kType>(by.scales, at);
    store_bits(value, t, at);
    return value;
  };
}

// Markstein's step: the exact remainder corrects the estimate, so ties stay ties, at a fraction of a division's cost.
inline auto quick_quotients(const float* t, float scale) {
  return [=, reciprocal = splat(1 / scale)](auto at) {
    const F32 value = load_bits<F32>(t, at);
    const F32 estimate = value * reciprocal;
    return multiply_add(multiply_add(estimate, splat(-scale), value), reciprocal, estimate);
  };
}

}  // namespace qfuse::cpu::QFUSE_TARGET
