// A GPU's work, done on the host.
#pragma once

#include "cuda/driver.h"
#include "support/gpu/ptx/grid.h"

namespace support {

// With the PTX that nvcc made of the kernel for this GPU. One thread at a time may call it.
ptx::Counts run_on_host(const qfuse::cuda::Job& job, int capability, std::optional<int> removed_barrier);

// In double precision. Throws std::logic_error for a product that breaks one of cuBLASLt's documented rules.
void multiply_on_host(const qfuse::cuda::Gemm& gemm, int capability);

}  // namespace support
