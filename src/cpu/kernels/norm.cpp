// The passes of add + norm + quantize over a run of one row.
#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Kernels take this many vectors at a step, whose int8 codes fill one.
constexpr int kStepVectors = 4;
using Step = F32[kStepVectors];

template <typename Values>
void read_step(const Values& values, int64_t first, Step& step) {
  unrolled<kStepVectors>([&](int part) { step[part] = values(WholeVector{first + part * kLanes}); });
}

// Gives `values(at)` to `take_step(first, step)`, and at the end of the run to `take_vector(at, value)`.
template <typename Values, typename TakeStep, typename TakeVector>
void in_steps(int64_t count, const Values& values, const TakeStep& take_step, const TakeVector& take_vector) {
  int64_t first = 0;
  for (; first + kStepVectors * kLanes <= count; first += kStepVectors * kLanes) {
    Step step;
    read_step(values, first, step);
    take_step(first, step);
  }
  for_each_vector(count - first, [&](auto at) {
    at.first += first;
    take_vector(at, values(at));
  });
}

template <DataType kType>
void fetch_step(const Traffic& traffic, int64_t first) {
  constexpr int64_t kPair = 2 * kCacheLine;
  if (traffic.upcoming[0] == nullptr) return;
  unrolled<ceil_div(bytes_of(kType, kStepVectors * kLanes), kPair)>([&](int pair) {
    for (const std::byte* run : traffic.upcoming)
      __builtin_prefetch(run + (bytes_of(kType, first) & -kPair) + pair * kPair, 0, 2);
  });
}

// A run that is written a whole vector at a time.
class Output {
 public:
  Output(std::byte* run, bool past_caches)
      : run_(run), past_caches_(past_caches && reinterpret_cast<uintptr_t>(run) % kCacheLine == 0) {}

  void put(U32 vector, int64_t byte) const {
    if (past_caches_) {
      store_past_caches(vector, run_ + byte);
    } else {
      // A store that misses holds up all those behind it.
      __builtin_prefetch(run_ + byte + kNearBytes, 1);
      store_bits(vector, run_ + byte);
    }
  }

 private:
  std::byte* run_;
  bool past_caches_;
};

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

template <DataType kType>
[[gnu::flatten]] Moments add(Addition job, Traffic traffic) {
  const auto nothing = [](auto /*where*/) {};
  return add_after<kType>(job, traffic, nothing, nothing);
}

template <DataType kType, typename Lanes>
F32 normalized(const float* x, const Normalization& by, Lanes at) {
  const F32 standard = multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift));
  return multiply_add(standard, load<kType>(by.gamma, at), by.beta == nullptr ? F32{} : load<kType>(by.beta, at));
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
auto quick_quotients(const float* t, float scale) {
  return [=, reciprocal = splat(1 / scale)](auto at) {
    const F32 value = load_bits<F32>(t, at);
    const F32 estimate = value * reciprocal;
    return multiply_add(multiply_add(estimate, splat(-scale), value), reciprocal, estimate);
  };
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
