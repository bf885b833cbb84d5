// The sum of tensors that the ranks already have, with any of the exchanges.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/matmul.h"

namespace qfuse::ops {

void all_reduce(cpu::Context& context, comm::Call& call, const AllReduceProblem& problem);

// What the ranks must agree on.
uint64_t scales_hash(const ExchangeProblem& problem);
comm::CallDescription describe(const MatmulProblem& problem, uint64_t scales_hash);
comm::CallDescription describe(const AllReduceProblem& problem, uint64_t scales_hash);

}  // namespace qfuse::ops
