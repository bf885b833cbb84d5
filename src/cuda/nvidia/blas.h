// Products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "cuda/driver.h"
#include "cuda/nvidia/contexts.h"

namespace qfuse::cuda {

// For one stream. Its GPU must be the current one.
class Blas {
 public:
  // What NVIDIA advises for Hopper.
  static constexpr int64_t kWorkspaceBytes = 32 * kMiB;

  Blas(int gpu, Memory workspace);

  void multiply(const Gemm& gemm, cudaStream_t stream) const;

 private:
  Memory workspace_;
  OwnedOnGpu<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace qfuse::cuda
