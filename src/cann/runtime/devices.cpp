#include "cann/runtime/devices.h"

#include "cann/handles.h"

namespace qfuse::cann {
namespace {

using Contexts = Registry<DeviceContext>;
using Streams = Registry<OwnedStream>;

struct DefaultContexts {
  struct Entry {
    aclrtContext handle = nullptr;
    int64_t uses = 0;
  };
  std::mutex mutex;
  std::array<Entry, kMaxRanks> of_device;
};

constinit thread_local aclrtContext current_handle = nullptr;

void destroy_context(aclrtContext handle) {
  const auto context = Contexts::get().remove(handle);
  const auto is_its_own = [&](const OwnedStream& owned) { return owned.context == context.get(); };
  while (const void* stream = Streams::get().find_if(is_its_own)) destroy_stream(stream);
}

std::shared_ptr<DeviceContext> find_context(aclrtContext handle) {
  auto context = Contexts::get().find(not_null(handle, "context"));
  if (!context) refuse_handle("context");
  return context;
}

aclrtContext create_context(int32_t device, bool is_default) {
  const Device place{settings().backend, device % chosen_backend().device_count()};
  return Contexts::get().add(std::shared_ptr<DeviceContext>(new DeviceContext{device, place, is_default}));
}

void reset_device(int32_t device, bool all_uses) {
  check_device(device, "deviceId");
  auto& defaults = process_wide<DefaultContexts>();
  std::unique_lock lock(defaults.mutex);
  auto& entry = defaults.of_device.at(device);
  if (entry.uses == 0) return;
  entry.uses = all_uses ? 0 : entry.uses - 1;
  if (entry.uses > 0) return;
  void* const handle = entry.handle;
  lock.unlock();  // Its streams may be waiting for a rank that has yet to set its own device.
  destroy_context(handle);
}

}  // namespace

void refuse_handle(std::string_view name) {
  throw RuntimeError(ACL_ERROR_RT_INVALID_HANDLE, name, " was destroyed, or was not made by this process");
}

void check_device(int32_t device, std::string_view name) {
  const int count = settings().devices;
  if (device >= 0 && device < count) return;
  throw RuntimeError(ACL_ERROR_RT_INVALID_DEVICEID, name, " is ", device, ", but must be from 0 to ", count - 1,
                     "; QFUSE_DEVICES sets the number of devices");
}

std::shared_ptr<DeviceContext> current_context() {
  if (auto context = Contexts::get().find(current_handle)) return context;
  throw RuntimeError(ACL_ERROR_RT_CONTEXT_NULL, "this thread has no context; call aclrtSetDevice first");
}

aclrtStream create_stream(const DeviceContext& context) {
  return Streams::get().add(std::make_shared<OwnedStream>(context));
}

std::shared_ptr<Stream> find_stream(aclrtStream handle) {
  if (handle == nullptr) {
    const auto context = current_context();
    const std::lock_guard lock(context->mutex);
    if (context->default_stream == nullptr) context->default_stream = create_stream(*context);
    handle = context->default_stream;
  }
  const auto owned = Streams::get().find(handle);
  if (!owned) refuse_handle("stream");
  return {owned, &owned->stream};
}

void destroy_stream(const void* handle) {
  // It stays listed while it works, so that memory freed meanwhile waits for it.
  if (const auto owned = Streams::get().find(handle)) owned->stream.drain();
  Streams::get().remove(handle);
}

}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclError aclrtGetDeviceCount(uint32_t* count) {
  return acl_call(__func__, [&] { *not_null(count, "count") = settings().devices; });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return acl_call(__func__, [&] {
    check_device(deviceId, "deviceId");
    auto& defaults = process_wide<DefaultContexts>();
    const std::lock_guard lock(defaults.mutex);
    auto& entry = defaults.of_device.at(deviceId);
    if (entry.uses == 0) entry.handle = create_context(deviceId, true);
    ++entry.uses;
    current_handle = entry.handle;
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return acl_call(__func__, [&] { reset_device(deviceId, false); });
}

aclError aclrtResetDeviceForce(int32_t deviceId) {
  return acl_call(__func__, [&] { reset_device(deviceId, true); });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return acl_call(__func__, [&] {
    not_null(deviceId, "deviceId");
    *deviceId = current_context()->device;
  });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return acl_call(__func__, [&] {
    not_null(context, "context");
    check_device(deviceId, "deviceId");
    *context = current_handle = create_context(deviceId, false);
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return acl_call(__func__, [&] {
    if (find_context(context)->is_default) {
      throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID,
                         "context is a device's default one, which only aclrtResetDevice ends");
    }
    destroy_context(context);
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return acl_call(__func__, [&] {
    find_context(context);
    current_handle = context;
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return acl_call(__func__, [&] {
    not_null(context, "context");
    current_context();
    *context = current_handle;
  });
}
