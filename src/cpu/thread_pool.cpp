#include "cpu/thread_pool.h"

#include <algorithm>
#include <utility>

#include "core/float_modes.h"
#include "core/threads.h"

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
  while (lender_ && std::ssize(lent_) + 1 < threads) lent_.emplace_back(false);
  for (int number = static_cast<int>(helpers_.size()) + 1; !lender_ && number < threads; ++number) {
    helpers_.reserve(threads - 1);  // First, since a running thread that found no place would end the program.
    helpers_.push_back(start_thread([this, number, worker = Worker(false)] { help(number, worker); }));
  }

  task_ = &task;
  count_ = count;
  threads_ = threads;
  unfinished_ = count;
  unclaimed_ = count;
  if (lender_ && !keeps_lent_) {
    borrow(
        threads, [this] { lead(); }, [this](int /*number*/, const Worker& worker) { work(worker); });
  } else {
    started_.notify();
    lead();
  }
  finished_.wait([&] { return unfinished_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::keep_threads_for(int threads, FunctionRef<void()> body) {
  const ReadAhead::Scope scope(ahead_);
  if (!lender_ || threads <= 1) return body();
  while (std::ssize(lent_) + 1 < threads) lent_.emplace_back(false);
  std::exception_ptr failure;
  const auto leading = [&] {
    if (stopping_) return;
    keeps_lent_ = true;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    keeps_lent_ = false;
    stopping_ = true;
    started_.notify();
  };
  borrow(threads, leading, [this](int number, const Worker& worker) { help(number, worker); });
  stopping_ = false;
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::borrow(int threads, FunctionRef<void()> leading, FunctionRef<void(int, const Worker&)> helping) {
  struct {
    std::thread::id caller;
    std::atomic<int> places;
    FunctionRef<void()> leading;
    FunctionRef<void(int, const Worker&)> helping;
  } team{std::this_thread::get_id(), threads - 1, leading, helping};
  lender_(threads, [this, &team] {
    const DefaultFloatModes modes;
    if (std::this_thread::get_id() == team.caller) return team.leading();
    if (const int place = --team.places; place >= 0) team.helping(place + 1, lent_[place]);
  });
  leading();  // In case the lender ran nothing.
}

void ThreadPool::lead() {
  try {
    work(caller_);
  } catch (...) {
    failure_ = std::current_exception();
    unfinished_ -= unclaimed_.exchange(0) + 1;
  }
}

void ThreadPool::help(int number, const Worker& worker) {
  const ReadAhead::Scope scope(ahead_);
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
