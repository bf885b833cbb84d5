// Takes the place of the CUDA runtime, and of the parts of cuBLASLt that need a GPU. Descriptors stay NVIDIA's own.
// It does no work, and only follows which context each call would use. For one thread.
#pragma once

#include <cublasLt.h>

#include <functional>
#include <optional>
#include <set>
#include <vector>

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
  // Into how many parts each algorithm on offer splits k, the best first, and what the last product's did.
  std::vector<int32_t> offered_splits{1};
  int32_t used_split = 0;
  int searches = 0;
  size_t workspace_bytes = 1024;
  // The stream's capture, if any, and the graph's objects as their destructors.
  std::optional<uint64_t> capture;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  std::vector<std::function<void()>> graph_objects;
};

inline FakeCuda fake_cuda;

}  // namespace support
