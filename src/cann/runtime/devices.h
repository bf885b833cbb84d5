// Devices, their contexts, and the streams in them. On the CPU all devices share the host's memory and cores; with
// QFUSE_BACKEND=cuda they are dealt out to the GPUs in turn.
#pragma once

#include <memory>

#include "cann/runtime/stream.h"
#include "cann/status.h"
#include "core/settings.h"

namespace qfuse::cann {

inline bool devices_are_gpus() { return settings().backend == Device::Kind::cuda; }
// Nothing on the CPU. Throws if a GPU is asked for and there is none.
std::optional<int> gpu_of(int32_t device);

struct DeviceContext {
  int32_t device;
  std::optional<int> gpu;
  bool is_default;
  std::mutex mutex{};
  aclrtStream default_stream = nullptr;  // made when first used
};

struct OwnedStream {
  OwnedStream(const DeviceContext& owner, const cpu::Kernels& kernels)
      : context(&owner), device(owner.device), stream(kernels, owner.gpu) {}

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
