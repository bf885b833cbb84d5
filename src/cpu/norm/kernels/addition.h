// The norm's first pass: the sum of its inputs, and that sum's moments.
#pragma once

#include "cpu/norm/kernels/steps.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Sums of values and of their squares, in several chains: that hides the adder's latency, and shorter sums lose less.
class PowerSums {
 public:
  // `keep` gets the values as in_steps() gives them.
  template <typename Values, typename KeepStep, typename KeepVector>
  [[gnu::always_inline]] PowerSums(int64_t count, const Values& values, const KeepStep& keep_step,
                                   const KeepVector& keep_vector)
      : count_(static_cast<double>(count)) {
    Step sums{};
    Step squares{};
    const auto include = [&](int chain, F32 value) {
      sums[chain] += value;
      squares[chain] = multiply_add(value, value, squares[chain]);
    };
    in_steps(
        count, values,
        [&](int64_t first, const Step& step) {
          unrolled<kStepVectors>([&](int chain) { include(chain, step[chain]); });
          keep_step(first, step);
        },
        [&](auto at, F32 value) {
          include(0, within(at, value));
          keep_vector(at, value);
        });
    sum_ = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    squares_ = total((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }

  // For values that were measured from `origin`.
  [[nodiscard]] Moments moments(float origin) const {
    const double mean = sum_ / count_;
    const double squares = squares_ - sum_ * mean;
    return {count_, origin + mean, squares < 0 ? 0 : squares};
  }

  // True if the mean accounts for at most half of the squares, so that subtracting it costs one bit at most.
  [[nodiscard]] bool well_conditioned() const { return 2 * sum_ * sum_ <= squares_ * count_ && squares_ < __FLT_MAX__; }

 private:
  static double total(F32 lanes) {
    double parts[4]{};
    unrolled<kLanes>([&](int lane) { parts[lane % 4] += lanes[lane]; });
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }

  double count_;
  double sum_;
  double squares_;
};

template <DataType kType>
void put_sums(const Step& step, const Output& output, int64_t first) {
  unrolled<kStepVectors * bytes_of(kType) / 4>([&](int part) {
    U32 vector = as<U32>(step[part]);
    if constexpr (kType == DataType::float16) {
      vector = high_halves(widen(to_float16(step[2 * part])) << 16, widen(to_float16(step[2 * part + 1])) << 16);
    } else if constexpr (kType == DataType::bfloat16) {
      // A NaN that comes from adding bf16 values has no low bits, so rounding leaves it as it is.
      const auto rounded = [](F32 value) { return as<U32>(value) + 0x7FFF + (as<U32>(value) >> 16 & 1); };
      vector = high_halves(rounded(step[2 * part]), rounded(step[2 * part + 1]));
    }
    output.put(vector, bytes_of(kType, first) + part * kVectorBytes);
  });
}

// `before_step(first)` and `before_vector(at)` may still read the old x there.
template <DataType kType, typename BeforeStep, typename BeforeVector>
Moments add_after(Addition job, Traffic traffic, const BeforeStep& before_step, const BeforeVector& before_vector) {
  const auto added = [=](auto at) {
    F32 value = load<kType>(job.x2, at);
    if (job.bias != nullptr) value += load<kType>(job.bias, at);
    if (job.x1 != nullptr) value += load<kType>(job.x1, at);
    return value;
  };
  const Output output(job.sum, traffic.past_caches);
  const PowerSums from_zero(
      job.count, added,
      [&](int64_t first, const Step& step) {
        fetch_step<kType>(traffic, first);
        for (int64_t byte = 0; byte < bytes_of(kType, kStepVectors * kLanes); byte += kCacheLine) {
          if (job.x1 != nullptr) __builtin_prefetch(job.x1 + bytes_of(kType, first) + byte + kNearBytes);
          __builtin_prefetch(job.x2 + bytes_of(kType, first) + byte + kNearBytes);
        }
        if (job.sum != nullptr) put_sums<kType>(step, output, first);
        before_step(first);
        unrolled<kStepVectors>([&](int part) { store_bits(step[part], job.x + first + part * kLanes); });
      },
      [&](auto at, F32 value) {
        if (job.sum != nullptr) store<kType>(value, job.sum, at);
        before_vector(at);
        store_bits(value, job.x, at);
      });
  if (from_zero.well_conditioned()) return from_zero.moments(0);
  // The mean dwarfs the spread, so measure again from near it. A constant run gives its value exactly.
  const auto origin = static_cast<float>(from_zero.moments(0).mean);
  const auto drop = [](auto, const auto&) {};
  return PowerSums(
             job.count, [=](auto at) { return load_bits<F32>(job.x, at) - origin; }, drop, drop)
      .moments(origin);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
