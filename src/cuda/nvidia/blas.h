// Products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include "cuda/driver.h"
#include "cuda/nvidia/calls.h"

namespace qfuse::cuda {

// For one stream. Its GPU must be the current one.
class Blas {
 public:
  // What NVIDIA advises for Hopper.
  static constexpr int64_t kWorkspaceBytes = 32 * kMiB;

  explicit Blas(Memory workspace);

  void multiply(const Gemm& gemm, cudaStream_t stream) const;

 private:
  Memory workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace qfuse::cuda
