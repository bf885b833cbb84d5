#include "cpu/thread_pool.h"

#include <algorithm>
#include <exception>

namespace qfuse::cpu {

ThreadPool::~ThreadPool() {
  stopping_ = true;
  started_.notify();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int threads, int64_t count, Task task) {
  threads = static_cast<int>(std::min<int64_t>(threads, count));
  if (threads <= 1) {
    for (int64_t index = 0; index < count; ++index) task(index, caller_);
    return;
  }
  for (int number = static_cast<int>(helpers_.size()) + 1; number < threads; ++number) {
    helpers_.emplace_back([this, number, worker = Worker(false)] { help(number, worker); });
  }

  task_ = &task;
  count_ = count;
  threads_ = threads;
  unfinished_ = count;
  unclaimed_ = count;
  started_.notify();

  std::exception_ptr failure;
  try {
    work(caller_);
  } catch (...) {
    failure = std::current_exception();
    unfinished_ -= unclaimed_.exchange(0) + 1;
  }
  finished_.wait([&] { return unfinished_ == 0; });
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::help(int number, const Worker& worker) {
  while (true) {
    started_.wait([&] { return stopping_ || (unclaimed_ > 0 && number < threads_); });
    if (stopping_) return;
    work(worker);
  }
}

void ThreadPool::work(const Worker& worker) {
  for (int64_t unclaimed = unclaimed_; unclaimed > 0;) {
    if (!unclaimed_.compare_exchange_weak(unclaimed, unclaimed - 1)) continue;
    (*task_)(count_ - unclaimed, worker);
    if (--unfinished_ == 0) finished_.notify();
    unclaimed = unclaimed_;
  }
}

}  // namespace qfuse::cpu
