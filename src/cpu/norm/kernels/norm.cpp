// The passes of add + norm + quantize over a run of one row.
#include "cpu/norm/kernels/addition.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// The arithmetic of the later passes, as functions of a place in the run.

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

// The passes, one at a time.

template <DataType kType>
[[gnu::flatten]] Moments add(Addition job, Traffic traffic) {
  const auto nothing = [](auto /*where*/) {};
  return add_after<kType>(job, traffic, nothing, nothing);
}

template <typename Values, typename OnStep>
void write_codes(int64_t count, std::byte* codes, bool past_caches, const Values& values, const OnStep& on_step) {
  const Output output(codes, past_caches);
  in_steps(
      count, values,
      [=](int64_t first, const Step& step) {
        on_step(first);
        output.put(round_to_int8(step), first);
      },
      [=](auto at, F32 value) { store_bits(round_to_int8(value), codes, at); });
}

template <DataType kType, DataType kScaleType, bool kDivide>
[[gnu::flatten]] void quantize(const float* x, Normalization by, int64_t count, std::byte* codes, Traffic traffic) {
  write_codes(count, codes, traffic.past_caches, scaled_values<kType, kScaleType, kDivide>(x, by),
              [=](int64_t first) { fetch_step<kType>(traffic, first); });
}

template <DataType kType>
[[gnu::flatten]] float smooth(const float* x, Normalization by, int64_t count, float* t, Traffic traffic) {
  LargestMagnitude largest;
  in_steps(
      count, smoothed_values<kType>(x, by, t),
      [&](int64_t first, const Step& step) {
        fetch_step<kType>(traffic, first);
        for (const F32 value : step) largest.include(value);
      },
      [&](auto at, F32 value) { largest.include(within(at, value)); });
  return largest.value();
}

[[gnu::flatten]] void round(const float* t, float scale, int64_t count, std::byte* codes, bool past_caches) {
  const auto nothing = [](int64_t /*first*/) {};
  if (kFusedMultiplyAdd && has_quick_quotients(scale)) {
    write_codes(count, codes, past_caches, quick_quotients(t, scale), nothing);
  } else {
    write_codes(
        count, codes, past_caches, [=](auto at) { return load_bits<F32>(t, at) / scale; }, nothing);
  }
}

// The passes that add one row while they finish earlier ones.

// Rids a loop of its tests for optional inputs.
[[maybe_unused]] void assume_usual_inputs(const Addition& job, const Normalization& by) {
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

}  // namespace

void install_norm(Kernels& kernels) {
  for_each_float_type([&]<DataType kType>() {
    NormKernels& norm = kernels.norm[kType];
    norm.add = add<kType>;
    norm.divide[kType] = quantize<kType, kType, true>;
    norm.divide[DataType::float32] = quantize<kType, DataType::float32, true>;
    norm.multiply[kType] = quantize<kType, kType, false>;
    norm.multiply[DataType::float32] = quantize<kType, DataType::float32, false>;
    norm.smooth = smooth<kType>;
    norm.round = round;
    // They need many registers, and have been timed only with AVX-512.
    if constexpr (kVectorBytes == 64) {
      norm.add_and_divide[kType] = add_and_divide<kType, kType>;
      norm.add_and_divide[DataType::float32] = add_and_divide<kType, DataType::float32>;
      norm.add_and_round = add_and_round<kType>;
    }
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
