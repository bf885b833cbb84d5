// The GPUs of this process.
#pragma once

#include "cuda/driver.h"

namespace qfuse::cuda {

// Throws Error, saying why, unless the CUDA library loads and finds a GPU.
Driver& driver();
// Whether driver() would succeed. It neither loads cuBLASLt nor starts CUDA, which a forked child could then not use.
bool is_available();

// Puts another driver in force, or with null the real one. It must outlive all that is made with it.
void adopt_driver(Driver* replacement);

}  // namespace qfuse::cuda
