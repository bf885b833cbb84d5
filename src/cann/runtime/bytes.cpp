#include "cann/runtime/bytes.h"

#include <cstring>

#include "cann/runtime/devices.h"
#include "cuda/context.h"
#include "cuda/reach.h"

namespace qfuse::cann {
namespace {

std::optional<int> gpu_holding(const void* address) {
  return devices_are_gpus() ? cuda::gpu_holding(address) : std::nullopt;
}

// On the caller's stream if that is the holder's, and else on the holder's default one, which waits for none of ours.
void run_on(int holder, const cuda::Context* own, FunctionRef<void(cuda::Queue&)> enqueue) {
  std::optional<cuda::Context> other;
  const cuda::Context& context = own != nullptr && own->gpu() == holder ? *own : other.emplace(holder, nullptr);
  context.run([&] { enqueue(context.queue()); });
}

}  // namespace

void copy_bytes(cuda::Context* gpu, void* to, const void* from, size_t count) {
  std::optional<int> holder = gpu_holding(to);
  if (!holder) holder = gpu_holding(from);
  if (holder)
    return run_on(*holder, gpu, [&](cuda::Queue& queue) { queue.copy(to, from, static_cast<int64_t>(count)); });
  std::memmove(to, from, count);
}

void fill_bytes(cuda::Context* gpu, void* to, int value, size_t count) {
  if (const auto holder = gpu_holding(to))
    return run_on(*holder, gpu, [&](cuda::Queue& queue) { queue.fill(to, value, static_cast<int64_t>(count)); });
  std::memset(to, value, count);
}

}  // namespace qfuse::cann
