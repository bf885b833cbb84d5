// How the norm's kernels walk a run, and write one.
#pragma once

#include "cpu/isa/lanes.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {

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

// GCC drops a call that only prefetches, so this is always inlined and uses no lambda.
template <DataType kType>
[[gnu::always_inline]] inline void fetch_step(const Traffic& traffic, int64_t first, bool every_line = false) {
  constexpr int64_t kPair = 2 * kCacheLine;
  if (traffic.upcoming[0] == nullptr) return;
  constexpr int64_t kStepBytes = bytes_of(kType, kStepVectors * kLanes);
  for (int64_t pair = 0; pair < kStepBytes; pair += kPair) {
    const int64_t byte = (bytes_of(kType, first) & -kPair) + pair;
    fetch_into_l2(traffic.upcoming[0] + byte);
    fetch_into_l2(traffic.upcoming[1] + byte);
    if (!every_line) continue;
    fetch_into_l2(traffic.upcoming[0] + byte + kCacheLine);
    fetch_into_l2(traffic.upcoming[1] + byte + kCacheLine);
  }
}

// `by` has gamma and beta of this type.
template <DataType kType, typename Lanes>
F32 normalized(const float* x, const Normalization& by, Lanes at) {
  const F32 standard = multiply_add(load_bits<F32>(x, at) - by.mean, splat(by.factor), splat(by.shift));
  return multiply_add(standard, load<kType>(by.gamma, at), by.beta == nullptr ? F32{} : load<kType>(by.beta, at));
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

}  // namespace qfuse::cpu::QFUSE_TARGET
