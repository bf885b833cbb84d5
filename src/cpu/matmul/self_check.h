// A trial for a kernel whose instructions may not work as they should, as under an emulator or a faulty hypervisor.
#pragma once

#include "cpu/matmul/kernels.h"

namespace qfuse::cpu {

// For two int8 kernels that pack both operands alike. It runs a small ragged job on each.
bool give_the_same_sums(const MatmulKernel& trusted, const MatmulKernel& other);

}  // namespace qfuse::cpu
