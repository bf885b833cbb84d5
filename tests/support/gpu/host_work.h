// A GPU's work, done on the host.
#pragma once

#include "cuda/driver.h"

namespace support {

// With the kernels' own code.
void run_on_host(const qfuse::cuda::Job& job);

// In double precision. Throws std::logic_error for a product that breaks one of cuBLASLt's documented rules.
void multiply_on_host(const qfuse::cuda::Gemm& gemm, int capability);

}  // namespace support
