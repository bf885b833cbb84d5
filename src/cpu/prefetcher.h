// Walks over the weights that will be needed next, in the order of memory, while kernels work on the present ones.
// A panel's own order jumps between many rows, which the hardware's prefetchers cannot follow.
#pragma once

#include <cstddef>

#include "core/sizes.h"

namespace qfuse::cpu {

class Prefetcher {
 public:
  [[gnu::always_inline]] Prefetcher() = default;
  // Covers `runs` runs of `run_bytes` each, which start `stride` bytes apart.
  Prefetcher(const std::byte* start, int64_t run_bytes, int64_t runs, int64_t stride)
      : next_(reinterpret_cast<intptr_t>(start)),
        run_end_(next_ + round_up(run_bytes, kCacheLine)),
        last_run_end_(run_end_ + (runs - 1) * stride),
        gap_(stride - round_up(run_bytes, kCacheLine)),
        stride_(stride) {}

  // Always inlined, or a copy built for one instruction set could be linked into another's kernels.
  [[gnu::always_inline]] void fetch_line() {
    if (next_ == run_end_) [[unlikely]] {
      if (run_end_ == last_run_end_) return;
      next_ += gap_;
      run_end_ += stride_;
    }
    constexpr int kIntoL2 = 2;
    __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, kIntoL2);  // NOLINT(performance-no-int-to-ptr)
    next_ += kCacheLine;
  }

 private:
  intptr_t next_ = 0;
  intptr_t run_end_ = 0;
  intptr_t last_run_end_ = 0;
  int64_t gap_ = 0;
  int64_t stride_ = 0;
};

}  // namespace qfuse::cpu
