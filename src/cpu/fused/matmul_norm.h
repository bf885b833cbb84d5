// Matmul + all-reduce + add + norm + quantize. The sums wait in scratch memory, a band of rows at a time.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/fused.h"

namespace qfuse::cpu {

// Without a communicator the rank is alone.
void matmul_norm(Context& context, const MatmulNormProblem& problem, comm::Communicator* communicator);

}  // namespace qfuse::cpu
