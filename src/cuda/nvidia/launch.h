#pragma once

#include <cuda_runtime_api.h>

#include "cuda/kernels/jobs.h"

namespace qfuse::cuda {

// On the current GPU.
void launch(const Job& job, cudaStream_t stream);

}  // namespace qfuse::cuda
