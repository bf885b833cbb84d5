// The sum of tensors that the ranks already have, with any of the exchanges.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/exchange.h"

namespace qfuse::ops {

// `input` has the output's type and size, and may be the output.
void all_reduce(cpu::Context& context, comm::Call& call, const ExchangeProblem& problem, const Matrix& input);

// What the ranks must agree on.
comm::CallDescription describe(comm::Operation operation, const ExchangeProblem& problem);

}  // namespace qfuse::ops
