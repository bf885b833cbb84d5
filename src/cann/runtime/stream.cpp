#include "cann/runtime/stream.h"

#include <cfenv>
#include <utility>

#include "core/threads.h"
#include "cuda/context.h"

namespace qfuse::cann {

Stream::Stream(const cpu::Kernels& kernels, std::optional<int> gpu)
    : cpu_(kernels, 1),
      gpu_(gpu ? std::make_unique<cuda::Context>(*gpu, std::nullopt) : nullptr),
      worker_(start_thread([this] { serve(); })) {}

Stream::~Stream() {
  stopping_ = true;
  pushed_.notify();
  worker_.join();
}

std::optional<int> Stream::gpu() const { return gpu_ ? std::optional(gpu_->gpu()) : std::nullopt; }

Stream::Position Stream::push(Task task) {
  Position position = 0;
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    position = ++queued_;
  }
  pushed_.notify();
  return position;
}

bool Stream::wait_for(Position position, Clock::time_point deadline) {
  // A waiter says where it wants to be woken, or a long queue would wake it after every task.
  const auto reached = [&] {
    if (finished_ >= position) return true;
    Position first = first_awaited_;
    while (position < first && !first_awaited_.compare_exchange_weak(first, position)) continue;
    return finished_ >= position;
  };
  return progressed_.wait(reached, deadline);
}

std::exception_ptr Stream::take_failure() {
  if (!failed_) return nullptr;
  const std::lock_guard lock(mutex_);
  failed_ = false;
  return std::exchange(failure_, nullptr);
}

void Stream::serve() {
  std::fesetenv(FE_DFL_ENV);  // The thread that made the stream may flush subnormals.
  while (pushed_.wait([&] { return stopping_ || !idle(); }) && !idle()) {
    {
      const std::lock_guard lock(mutex_);
      batch_.swap(tasks_);
    }
    while (!batch_.empty()) {
      execute(batch_.front());
      batch_.pop_front();  // What a task holds is let go before anybody can see that it has finished.
      if (++finished_ >= first_awaited_) {
        first_awaited_ = UINT64_MAX;
        progressed_.notify();
      }
    }
  }
}

void Stream::execute(const Task& task) {
  std::exception_ptr failure;
  if (failed_) {
    const std::lock_guard lock(mutex_);
    failure = failure_;
  }
  try {
    if (!failure) {
      if (task.run) task.run({cpu_, gpu_.get()});
    } else if (task.drop) {
      try {
        std::rethrow_exception(failure);
      } catch (const std::exception& cause) {
        task.drop(cause);
      }
    }
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
    failed_ = true;
  }
}

}  // namespace qfuse::cann
