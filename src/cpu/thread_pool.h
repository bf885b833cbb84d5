// Runs numbered tasks on the calling thread and on helpers, which start when first needed, spin briefly, then sleep.
// Tasks go to whoever asks first and the caller never waits for an idle helper, so a busy machine only slows it down.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "core/waiting.h"
#include "cpu/scratch.h"

namespace qfuse::cpu {

// Serves one calling thread at a time.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int64_t index, const Worker&)>;

  // As ContextOptions::run_on_threads. With one, the pool starts no threads.
  using Lender = std::function<void(int threads, const std::function<void()>& body)>;

  explicit ThreadPool(Lender lender = {}) : lender_(std::move(lender)) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Only a task on the calling thread may throw. Then no more tasks start, and those under way finish first.
  void run(int threads, int64_t count, Task task);

  // Calls `body`, whose many short runs then share one wake-up of lent threads.
  void keep_threads_for(int threads, FunctionRef<void()> body);

  // Within such a body, the threads fetch this while they wait for each other or for another rank.
  void read_ahead(const std::byte* start, int64_t bytes) { ahead_.aim_at(start, bytes); }

 private:
  // The caller gets `leading`, at least once, and up to `threads` - 1 others get `helping`.
  void borrow(int threads, FunctionRef<void()> leading, FunctionRef<void(int number, const Worker&)> helping);
  void help(int number, const Worker& worker);
  void lead();
  void work(const Worker& worker);

  Lender lender_;
  Worker caller_{true};
  std::deque<Worker> lent_;
  bool keeps_lent_ = false;  // they wait for tasks as helpers do
  std::vector<std::thread> helpers_;

  // A successful claim keeps the job alive, so only then may these two be read.
  const Task* task_ = nullptr;
  int64_t count_ = 0;
  std::exception_ptr failure_;

  alignas(kCacheLine) std::atomic<int64_t> unclaimed_{0};
  std::atomic<int> threads_{0};
  std::atomic<bool> stopping_{false};
  Signal started_;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_{0};
  Signal finished_;
  alignas(kCacheLine) ReadAhead ahead_;
};

}  // namespace qfuse::cpu
