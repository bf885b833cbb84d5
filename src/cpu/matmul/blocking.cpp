#include "cpu/matmul/blocking.h"

#include <unistd.h>

#include <algorithm>
#include <cassert>

#include "core/settings.h"

namespace qfuse::cpu {
namespace {

// The choices, each from those before it.
class Chooser {
 public:
  Chooser(const ProductShape& shape, const MatmulKernel& kernel, const Processor& processor, int threads)
      : shape_(shape), kernel_(kernel), processor_(processor), threads_(threads) {}

  [[nodiscard]] Blocking choose() const {
    const int64_t nc = tile_columns();
    const int64_t ns = strip_columns(nc);
    const int64_t kc = step_depth();
    return {mc_, nc, ns, window_depth(ns, kc), kc, column_shares(), prefetch_pace(), whole_windows()};
  }

 private:
  // A quarter of the cache leaves room for the activations and for two windows.
  [[nodiscard]] int64_t tile_elements() const {
    return std::min(kMaxTileElements, processor_.l2_bytes / 4 / kWordBytes);
  }

  [[nodiscard]] int64_t column_steps() const { return ceil_div(shape_.n, kColumnStep); }

  // Each slice of rows reads the weights again, so tiles are as tall as fits. Rows are split further only where the
  // columns cannot occupy the threads, and never so far that reading the weights outweighs the arithmetic.
  [[nodiscard]] int64_t tile_rows() const {
    constexpr int64_t kLeastSplitRows = 24;
    const int64_t step = kernel_.row_packers.interleaved;
    // With a short k much of the time goes to handing on each row of a tile, so wider tiles win.
    const int64_t most = shape_.k <= 1024 && packed() ? kMaxMc / 2 : kMaxMc;
    const int64_t fitting = std::min(most, tile_elements() / kColumnStep) / step * step;
    const int64_t slices = std::min(ceil_div(threads_, column_steps()), ceil_div(shape_.m, kLeastSplitRows));
    return even_length(shape_.m, std::min(fitting, ceil_div(shape_.m, slices)), step);
  }

  // A wide tile writes its output in long runs, and where the weights run along n it reads them so too.
  [[nodiscard]] int64_t tile_columns() const {
    return std::min({tile_elements() / mc_ / kColumnStep, kMaxNc / kColumnStep, column_steps()}) * kColumnStep;
  }

  [[nodiscard]] bool bound_by_memory() const { return mc_ <= kMostMemoryBoundRows; }
  [[nodiscard]] bool packed() const { return shape_.order == WeightOrder::packed; }
  [[nodiscard]] bool along_k() const { return shape_.order != WeightOrder::kn; }

  [[nodiscard]] bool in_place() const {
    return mc_ <= kernel_.few_rows && shape_.order == WeightOrder::nk && kernel_.multiply_in_place != nullptr;
  }
  [[nodiscard]] bool whole_windows() const { return in_place() || (mc_ <= kernel_.few_rows && packed()); }

  // One panel gives the longest runs along k. With many rows, several panels share each load of the activations.
  [[nodiscard]] int64_t strip_columns(int64_t nc) const {
    if (!along_k()) return nc;
    return bound_by_memory() ? kernel_.panel.nr : kColumnStep;
  }

  // Lines of [k][n] weights that lie a power of two apart share a few cache sets, which hold only so many of them.
  [[nodiscard]] int64_t step_depth() const { return !along_k() && bound_by_memory() ? kBlockSide : kernel_.kc; }

  // An eighth of the cache. Unpacked [n][k] weights get twice that where memory is the limit, as each of their columns
  // is a run of its own. A kernel that takes whole windows fetches for itself, and wants its runs whole.
  [[nodiscard]] int64_t window_depth(int64_t ns, int64_t kc) const {
    if (whole_windows()) return kMaxKw;
    const int64_t bytes = processor_.l2_bytes / (bound_by_memory() && !packed() && along_k() ? 4 : 8);
    return std::min(round_up(bytes * 8 / shape_.weight_bits / ns, kc), kMaxKw);
  }

  // Many tasks even out the threads, but each starts with nothing prefetched, which hurts where memory is the limit.
  // Shares of [k][n] weights also shorten its runs.
  [[nodiscard]] int64_t column_shares() const {
    if (threads_ == 1) return 1;
    int64_t tasks_per_thread = 8;
    if (bound_by_memory()) tasks_per_thread = along_k() ? 2 : 1;
    return std::min(column_steps(), threads_ * tasks_per_thread);
  }

  // The next window should be complete just as this one ends. For every two cache lines of this one, each register tile
  // fetches once, a lone one twice, and a packer once.
  [[nodiscard]] int64_t prefetch_pace() const {
    if (whole_windows() || (packed() && mc_ <= kernel_.mr && processor_.follows_streams)) return 0;
    const int64_t fetches = std::max<int64_t>(ceil_div(mc_, kernel_.mr), 2) + (packed() ? 0 : 1);
    return ceil_div(2 * kCacheLine, fetches);
  }

  const ProductShape& shape_;
  const MatmulKernel& kernel_;
  const Processor& processor_;
  int threads_;
  int64_t mc_ = tile_rows();
};

Processor find_processor() {
  // The C library gives 0 where it cannot tell.
  Processor found{std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 * kKiB), false};
#if defined(__x86_64__)
  __builtin_cpu_init();
  found.follows_streams = __builtin_cpu_is("intel");
  found.reads_past_caches = __builtin_cpu_is("amd");
#endif
  return found;
}

const Processor kThisProcessor = find_processor();

}  // namespace

const Processor& this_processor() { return kThisProcessor; }

int threads_worth_using(const ProductShape& shape) {
  // In multiplications.
  constexpr int64_t kReadingAWeight = 16;
  constexpr int64_t kFinishingAnOutput = 64;
  constexpr double kLeastForAThread = 2e6;
  const double work = static_cast<double>(shape.n) * static_cast<double>(shape.m + kReadingAWeight) *
                      static_cast<double>(shape.k + kFinishingAnOutput);
  return static_cast<int>(std::clamp<double>(work / kLeastForAThread, 1, kMaxThreads));
}

Blocking choose_blocking(const ProductShape& shape, const MatmulKernel& kernel, const Processor& processor,
                         int threads) {
  const Blocking blocking = Chooser(shape, kernel, processor, threads).choose();
  assert(blocking.mc <= kMaxMc && blocking.mc * blocking.nc <= kMaxTileElements);
  assert(!blocking.whole_windows || blocking.ns == kernel.panel.nr);
  return blocking;
}

}  // namespace qfuse::cpu
