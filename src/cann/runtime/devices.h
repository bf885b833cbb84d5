// Devices, their contexts, and the streams in them. On the CPU all devices share the host's memory and cores; with
// QFUSE_BACKEND=cuda they are dealt out to the GPUs in turn.
#pragma once

#include <memory>

#include "cann/runtime/stream.h"
#include "cann/status.h"
#include "devices/devices.h"

namespace qfuse::cann {

// The one that QFUSE_BACKEND names.
inline const backend::Backend& chosen_backend() { return devices::backend_for(settings().backend); }

struct DeviceContext {
  int32_t device;
  Device place;  // where its work runs and its memory lies
  bool is_default;
  std::mutex mutex{};
  aclrtStream default_stream = nullptr;  // made when first used
};

struct OwnedStream {
  explicit OwnedStream(const DeviceContext& owner) : context(&owner), device(owner.device), stream(owner.place) {}

  const DeviceContext* context;  // only compared
  int32_t device;
  Stream stream;
};

void check_device(int32_t device, std::string_view name);
std::shared_ptr<DeviceContext> current_context();
aclrtStream create_stream(const DeviceContext& context);
// Null names the current context's default stream.
std::shared_ptr<Stream> find_stream(aclrtStream handle);
// Waits for its work.
void destroy_stream(const void* handle);

[[noreturn]] void refuse_handle(std::string_view name);

}  // namespace qfuse::cann
