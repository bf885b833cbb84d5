// A queue of work that a thread of its own runs in order.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "backend/engine.h"
#include "core/waiting.h"

namespace qfuse::cann {

struct Task {
  std::function<void(backend::Engine&)> run{};
  // Called instead, with the cause, for a task that is dropped because earlier work failed.
  std::function<void(const std::exception&)> drop{};
};

class Stream {
 public:
  // Counts the tasks queued, up to and including one.
  using Position = uint64_t;

  // It has an engine of its own on that device. A task waits for whatever it enqueues there.
  explicit Stream(Device device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Waits for the work.
  ~Stream();

  [[nodiscard]] Device device() const { return engine_->device(); }

  Position push(Task task);
  [[nodiscard]] bool idle() const { return finished_ == queued_; }

  // These return false if the deadline came first.
  bool wait_for(Position position, Clock::time_point deadline = kNever);
  bool drain(Clock::time_point deadline = kNever) { return wait_for(queued_, deadline); }

  // Drops the tasks that have not begun, as a failure would.
  void cancel();

  // After a failure, tasks are dropped until somebody takes it. Null if there is none.
  std::exception_ptr take_failure();

 private:
  void serve();
  void execute(const Task& task);

  std::unique_ptr<backend::Engine> engine_;
  std::mutex mutex_;
  std::deque<Task> tasks_;
  // Only the worker uses it, but even an empty one allocates, and the worker could not report a failure.
  std::deque<Task> batch_;
  std::exception_ptr failure_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<Position> queued_{0};
  Signal pushed_;
  alignas(kCacheLine) std::atomic<Position> finished_{0};
  std::atomic<Position> first_awaited_{UINT64_MAX};
  Signal progressed_;
  std::thread worker_;
};

}  // namespace qfuse::cann
