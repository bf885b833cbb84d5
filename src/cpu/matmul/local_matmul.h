// CANN's quantized matmul on one rank.
#pragma once

#include "cpu/context.h"
#include "problem/local_matmul.h"

namespace qfuse::cpu {

void multiply_locally(Context& context, const LocalMatmulProblem& problem);

}  // namespace qfuse::cpu
