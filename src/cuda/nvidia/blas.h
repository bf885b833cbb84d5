// Products on cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <map>

#include "cuda/nvidia/contexts.h"
#include "cuda/scratch_memory.h"

namespace qfuse::cuda {

// For one queue. Its GPU must be the current one.
class Blas {
 public:
  Blas(Driver& driver, int gpu, Queue& queue);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  void multiply(const Gemm& gemm, cudaStream_t stream);

 private:
  // The descriptors and the algorithm, for all products that differ only in their addresses.
  class Plan;
  using Shape = std::array<int64_t, 10>;

  std::shared_ptr<cublasLtContext> handle_;
  ScratchMemory workspace_;
  std::map<Shape, std::unique_ptr<Plan>> plans_;
};

}  // namespace qfuse::cuda
