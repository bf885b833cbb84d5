// The bias and the scale of some columns, dense and in the types that the epilogue wants. Absent ones change nothing.
#pragma once

#include "problem/matmul.h"

namespace qfuse::cpu {

// `spare` has room for eight bytes a column.
void read_column_terms(const ProductProblem& problem, Range columns, uint32_t* bias, float* scales, std::byte* spare);

}  // namespace qfuse::cpu
