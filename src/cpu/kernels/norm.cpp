// The passes of add + norm + quantize over a run of one row.
#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Sums of values and of their squares, in several chains: that hides the adder's latency, and shorter sums lose less.
class PowerSums {
 public:
  template <typename Values>
  [[gnu::always_inline]] PowerSums(int64_t count, const Values& values) : count_(static_cast<double>(count)) {
    constexpr int kChains = 4;
    F32 sums[kChains]{};
    F32 squares[kChains]{};
    const auto include = [&](int chain, F32 value) {
      sums[chain] += value;
      squares[chain] = multiply_add(value, value, squares[chain]);
    };
    int64_t first = 0;
    for (; first + kChains * kLanes <= count; first += kChains * kLanes) {
      unrolled<kChains>([&](int chain) { include(chain, values(WholeVector{first + chain * kLanes})); });
    }
    for_each_vector(count - first, [&](auto at) {
      at.first += first;
      include(0, within(at, values(at)));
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
[[gnu::flatten]] Moments add(const std::byte* x1, const std::byte* x2, const std::byte* bias, int64_t count, float* x,
                             std::byte* sum) {
  const PowerSums from_zero(count, [=](auto at) {
    F32 value = load<kType>(x2, at);
    if (bias != nullptr) value += load<kType>(bias, at);
    if (x1 != nullptr) value += load<kType>(x1, at);
    store_bits(value, x, at);
    if (sum != nullptr) store<kType>(value, sum, at);
    return value;
  });
  if (from_zero.well_conditioned()) return from_zero.moments(0);
  // The mean dwarfs the spread, so measure again from near it. A constant run gives its value exactly.
  const auto origin = static_cast<float>(from_zero.moments(0).mean);
  return PowerSums(count, [=](auto at) { return load_bits<F32>(x, at) - origin; }).moments(origin);
}

template <DataType kType, typename Lanes>
F32 normalized(const float* x, const Normalization& by, Lanes at) {
  const F32 standard = multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift));
  return multiply_add(standard, load<kType>(by.gamma, at), by.beta == nullptr ? F32{} : load<kType>(by.beta, at));
}

template <DataType kType, typename Lanes>
void fetch(const Upcoming& upcoming, Lanes at) {
  for (const std::byte* run : upcoming) __builtin_prefetch(run + bytes_of(kType, at.first), 0, 2);
}

template <DataType kType, DataType kScaleType, bool kDivide>
[[gnu::flatten]] void quantize(const float* x, Normalization by, int64_t count, std::byte* codes, Upcoming upcoming) {
  for_each_vector(count, [=](auto at) {
    fetch<kType>(upcoming, at);
    const F32 y = normalized<kType>(x, by, at);
    F32 value = kDivide ? y / load<kScaleType>(by.scales, at) : y * load<kScaleType>(by.scales, at);
    if (by.zero_points != nullptr) value += load<kScaleType>(by.zero_points, at);
    store_bits(round_to_int8(value), codes, at);
  });
}

template <DataType kType>
[[gnu::flatten]] float smooth(const float* x, Normalization by, int64_t count, float* t, Upcoming upcoming) {
  LargestMagnitude largest;
  for_each_vector(count, [=, &largest](auto at) {
    fetch<kType>(upcoming, at);
    F32 value = normalized<kType>(x, by, at);
    if (by.scales != nullptr) value *= load<kType>(by.scales, at);
    store_bits(value, t, at);
    largest.include(within(at, value));
  });
  return largest.value();
}

template <DataType kType>
[[gnu::flatten]] void round(const float* t, float scale, int64_t count, std::byte* codes, Upcoming upcoming) {
  const auto round_all = [=](const auto& quotient) {
    for_each_vector(count, [=](auto at) {
      fetch<kType>(upcoming, at);
      store_bits(round_to_int8(quotient(load_bits<F32>(t, at))), codes, at);
    });
  };
  if (!kFusedMultiplyAdd || !(scale > 0x1p-60F && scale < 0x1p60F)) {
    round_all([=](F32 value) { return value / scale; });
    return;
  }
  // Markstein's step: the exact remainder corrects the estimate, so ties stay ties, at a fraction of a division's cost.
  const F32 reciprocal = splat(1 / scale);
  round_all([=](F32 value) {
    const F32 estimate = value * reciprocal;
    return multiply_add(multiply_add(estimate, splat(-scale), value), reciprocal, estimate);
  });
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
    norm.round = round<kType>;
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
