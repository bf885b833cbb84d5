#include "cuda/reach.h"

#include "core/error.h"
#include "cuda/gpus.h"

namespace qfuse::cuda {

std::optional<int> gpu_holding(const void* address) {
  const Location location = driver().locate(address);
  return location.kind == Location::Kind::gpu ? std::optional(location.gpu) : std::nullopt;
}

void expect_in_reach(const void* address, std::string_view name, std::optional<int> gpu) {
  const Location location = driver().locate(address);
  require(location.kind != Location::Kind::host, name,
          " is in the host's pageable memory, but must be in a GPU's, or in pinned or managed memory");
  if (location.kind == Location::Kind::gpu && gpu && location.gpu != *gpu)
    refuse(name, " is in the memory of GPU ", location.gpu, ", but the call runs on GPU ", *gpu);
}

}  // namespace qfuse::cuda
