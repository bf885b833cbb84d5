// Kernels that add one row while they finish earlier ones.
#pragma once

#include "cpu/kernels/norm_addition.h"
#include "cpu/kernels/norm_values.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Rids a loop of its tests for optional inputs.
inline void assume_usual_inputs(const Addition& job, const Normalization& by) {
  if (job.x1 == nullptr || by.beta == nullptr || job.bias != nullptr || by.zero_points != nullptr)
    __builtin_unreachable();
}

template <DataType kType, DataType kScaleType>
[[gnu::flatten]] Moments add_and_divide(Addition job, Traffic traffic, EarlierRows& shared) {
  const Normalization by = shared.by;
  assume_usual_inputs(job, by);
  const auto scaled = scaled_values<kType, kScaleType, true>(job.x, by);
  const Output output(shared.codes, shared.past_caches);
  return add_after<kType>(
      job, traffic,
      [=](int64_t first) {
        Step step;
        read_step(scaled, first, step);
        output.put(round_to_int8(step), first);
      },
      [=, codes = shared.codes](auto at) { store_bits(round_to_int8(scaled(at)), codes, at); });
}

template <DataType kType>
[[gnu::flatten]] Moments add_and_round(Addition job, Traffic traffic, EarlierRows& shared) {
  Normalization by = shared.by;
  by.scales = nullptr;
  assume_usual_inputs(job, by);
  std::byte* const codes = shared.codes;
  const auto quotients = quick_quotients(shared.t, shared.scale);
  const auto smoothed = smoothed_values<kType>(job.x, by, shared.t);
  const Output output(codes, shared.past_caches);
  LargestMagnitude largest;
  const Moments moments = add_after<kType>(
      job, traffic,
      [&](int64_t first) {
        Step step;
        if (codes != nullptr) {
          read_step(quotients, first, step);
          output.put(round_to_int8(step), first);
        }
        read_step(smoothed, first, step);
        for (const F32 value : step) largest.include(value);
      },
      [&](auto at) {
        if (codes != nullptr) store_bits(round_to_int8(quotients(at)), codes, at);
        largest.include(within(at, smoothed(at)));
      });
  shared.largest = largest.value();
  return moments;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
