// What the operators need from the CPU: kernels, threads and scratch memory. It serves one thread at a time.
#pragma once

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace qfuse::cpu {

class Context {
 public:
  Context(const Kernels& kernels, int threads, ThreadPool::Lender lender = {})
      : kernels_(kernels), threads_(threads), pool_(std::move(lender)) {}

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }
  [[nodiscard]] int threads() const { return threads_; }
  void set_threads(int threads) { threads_ = threads; }

  void run(int threads, int64_t count, ThreadPool::Task task) { pool_.run(threads, count, task); }
  void keep_threads_for(FunctionRef<void()> body) { pool_.keep_threads_for(threads_, body); }
  void read_ahead(const std::byte* start, int64_t bytes) { pool_.read_ahead(start, bytes); }

  // Calls `task(share, worker)` on shares of a range whose items are streamed through, each being `item_bytes` long.
  template <typename Task>
  void run_over(Range items, int64_t item_bytes, const Task& task) {
    // Less than this does not repay waking a thread.
    constexpr double kLeastBytes = 64 * kKiB;
    constexpr int64_t kSharesPerThread = 8;
    const double bytes = static_cast<double>(items.size()) * static_cast<double>(item_bytes);
    const int threads = static_cast<int>(std::clamp<double>(bytes / kLeastBytes, 1, threads_));
    const int64_t shares = std::min(items.size(), threads == 1 ? 1 : threads * kSharesPerThread);
    run(threads, shares, [&](int64_t index, const Worker& worker) { task(items.share(index, shares), worker); });
  }

  // Memory that all threads of one call share. It is kept between calls, to spare them the page faults.
  std::byte* shared_scratch(int64_t bytes) { return shared_scratch_.bytes(bytes); }

  // The same, for a fused call's floats between its two steps, while a product uses the other.
  std::byte* intermediate_scratch(int64_t bytes) { return intermediate_scratch_.bytes(bytes); }

 private:
  const Kernels& kernels_;
  int threads_;
  Room shared_scratch_;
  Room intermediate_scratch_;
  ThreadPool pool_;
};

}  // namespace qfuse::cpu
