// Walks over the weights that will be needed next, in the order of memory, while kernels work on the present ones.
// A panel's own order jumps between many rows, which the hardware's prefetchers cannot follow.
#pragma once

#include <cstddef>

#include "core/sizes.h"

namespace qfuse::cpu {

[[gnu::always_inline]] inline void fetch_into_l2(const void* address) { __builtin_prefetch(address, 0, 2); }
[[gnu::always_inline]] inline void fetch_line(const void* address, bool past_caches) {
  past_caches ? __builtin_prefetch(address, 0, 0) : __builtin_prefetch(address);
}

// `count` runs of `bytes` each, which start `stride` bytes apart.
struct Runs {
  const std::byte* start;
  int64_t bytes;
  int64_t count;
  int64_t stride;
};

class Prefetcher {
 public:
  [[gnu::always_inline]] Prefetcher() = default;

  // Each fetch moves on by `pace` bytes, at most a cache line. A burst would stall the arithmetic.
  Prefetcher(const Runs& runs, int64_t pace)
      : next_(reinterpret_cast<intptr_t>(runs.start)),
        run_end_(next_ + runs.bytes),
        last_run_end_(run_end_ + (runs.count - 1) * runs.stride),
        gap_(runs.stride - runs.bytes),
        stride_(runs.stride),
        pace_(pace) {}

  // Always inlined, or a copy built for one instruction set could be linked into another's kernels.
  [[gnu::always_inline]] void fetch() { fetch_and_move(pace_); }

  // Goes as far as this many fetches would.
  [[gnu::always_inline]] void fetch_at_once(int64_t fetches) {
    for (int64_t bytes = fetches * pace_; bytes > 0; bytes -= kCacheLine) fetch_and_move(kCacheLine);
  }

 private:
  [[gnu::always_inline]] void fetch_and_move(int64_t bytes) {
    if (next_ >= run_end_) [[unlikely]] {
      if (run_end_ == last_run_end_) return;
      next_ = run_end_ + gap_;
      run_end_ += stride_;
    }
    fetch_into_l2(reinterpret_cast<const void*>(next_));  // NOLINT(performance-no-int-to-ptr)
    next_ += bytes;
  }

  intptr_t next_ = 0;
  intptr_t run_end_ = 0;
  intptr_t last_run_end_ = 0;
  int64_t gap_ = 0;
  int64_t stride_ = 0;
  int64_t pace_ = 0;
};

}  // namespace qfuse::cpu
