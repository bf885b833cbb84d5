// The plain collectives, on dense arrays. Reductions go in rank order.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"

namespace qfuse::ops {

// `call.columns` is the count that one rank gets from one rank. The arrays may be the same where they have one size,
// and otherwise the smaller may be this rank's share of the larger. A broadcast uses the same array for both.
void run_collective(cpu::Context& context, comm::Communicator& communicator, const comm::CallDescription& call,
                    const std::byte* send, std::byte* receive);

}  // namespace qfuse::ops
