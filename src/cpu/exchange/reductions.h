// The reductions of the plain collectives: in rank order, integers wrapping, and max and min keeping a NaN.
#pragma once

#include "cpu/kernels.h"

namespace qfuse::cpu {

// For the integer types, and floats of 16 bits or more.
Combine* reduction_kernel(const Kernels& kernels, DataType type, Reduction reduction);

}  // namespace qfuse::cpu
