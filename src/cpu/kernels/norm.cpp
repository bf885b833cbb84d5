// The passes of add + norm + quantize over a run of one row.
#include "cpu/kernels/norm_addition.h"
#include "cpu/kernels/norm_overlapped.h"
#include "cpu/kernels/norm_values.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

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
