// Streams, and the C calls on them.
#include "cann/runtime/stream.h"

#include <cfenv>
#include <utility>

#include "cann/handles.h"
#include "cann/runtime/devices.h"
#include "core/threads.h"

namespace qfuse::cann {

Stream::Stream(Device device)
    : engine_(devices::backend_for(device.kind).open({device})), worker_(start_thread([this] { serve(); })) {}

Stream::~Stream() {
  stopping_ = true;
  pushed_.notify();
  worker_.join();
}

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

void Stream::cancel() {
  const auto cause =
      std::make_exception_ptr(RuntimeError(ACL_ERROR_RT_INVALID_HANDLE, "the stream was destroyed by force"));
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = cause;
  failed_ = true;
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
      if (task.run) task.run(*engine_);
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

using namespace qfuse;
using namespace qfuse::cann;

namespace {

void synchronize(aclrtStream handle, int32_t milliseconds) {
  if (milliseconds < -1) {
    throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, "timeout is ", milliseconds,
                       ", but must be at least 0, or -1 for no limit");
  }
  const auto stream = find_stream(handle);
  if (!stream->drain(milliseconds < 0 ? kNever : deadline_after(std::chrono::milliseconds(milliseconds)))) {
    throw RuntimeError(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "the stream is still at work after ", milliseconds, " ms");
  }
  if (const auto failure = stream->take_failure()) std::rethrow_exception(failure);
}

}  // namespace

aclError aclrtCreateStream(aclrtStream* stream) {
  return acl_call(__func__, [&] {
    not_null(stream, "stream");
    *stream = create_stream(*current_context());
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return acl_call(__func__, [&] {
    find_stream(not_null(stream, "stream"));
    destroy_stream(stream);
  });
}

aclError aclrtDestroyStreamForce(aclrtStream stream) {
  return acl_call(__func__, [&] {
    find_stream(not_null(stream, "stream"))->cancel();
    destroy_stream(stream);
  });
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return acl_call(__func__, [&] {
    not_null(status, "status");
    *status = find_stream(stream)->idle() ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return acl_call(__func__, [&] { synchronize(stream, -1); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return acl_call(__func__, [&] { synchronize(stream, timeout); });
}

aclError aclrtSynchronizeDevice() {
  return acl_call(__func__, [&] {
    const int32_t device = current_context()->device;
    std::exception_ptr first_failure;
    for (const auto& [handle, owned] : Registry<OwnedStream>::get().all()) {
      if (owned->device != device) continue;
      owned->stream.drain();
      const auto failure = owned->stream.take_failure();
      if (!first_failure) first_failure = failure;
    }
    if (first_failure) std::rethrow_exception(first_failure);
  });
}
