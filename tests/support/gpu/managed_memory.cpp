#include "support/gpu/managed_memory.h"

#include "cuda/nvidia/calls.h"

namespace support {

std::shared_ptr<uint8_t> managed_memory(int64_t bytes) {
  void* memory = nullptr;
  qfuse::cuda::check(cudaMallocManaged(&memory, std::max<int64_t>(bytes, 1)), "cudaMallocManaged");
  return {static_cast<uint8_t*>(memory), cudaFree};
}

}  // namespace support
