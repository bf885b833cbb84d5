// Turns the CUDA runtime's statuses into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <new>

#include "core/error.h"

namespace qfuse::cuda {

inline void check(cudaError_t status, std::string_view function) {
  if (status == cudaSuccess) return;

  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  fail(ErrorCode::system, function, " failed with ", cudaGetErrorName(status), ": ", cudaGetErrorString(status));
}

}  // namespace qfuse::cuda
