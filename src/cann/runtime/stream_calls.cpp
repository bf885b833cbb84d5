// The C calls on streams.
#include "cann/handles.h"
#include "cann/runtime/devices.h"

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
