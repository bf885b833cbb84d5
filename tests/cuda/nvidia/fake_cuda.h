// Takes the place of the CUDA runtime, and of the parts of cuBLASLt that need a GPU. Descriptors stay NVIDIA's own.
// It does no work, and only follows which context each call would use. For one thread.
#pragma once

#include <cublasLt.h>

#include <functional>
#include <optional>
#include <set>

namespace support {

struct FakeCuda {
  std::optional<int> current;  // the GPU whose context the thread has
  std::set<int> started;       // the GPUs that have a context
  int live_objects = 0;
  size_t blas_version = CUBLAS_VERSION;
  // What the driver says of any address.
  unsigned memory_type = 0;
  bool managed = false;
  std::function<void(cublasLtMatmulDesc_t, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t d)>
      on_product;
};

inline FakeCuda fake_cuda;

}  // namespace support
