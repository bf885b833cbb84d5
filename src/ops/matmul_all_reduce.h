#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/matmul.h"

namespace qfuse::ops {

// Without a communicator this is a plain quantized matmul.
void matmul_all_reduce(cpu::Context& context, comm::Communicator* communicator, const MatmulProblem& problem);

}  // namespace qfuse::ops
