// A step of all of a model's blocks, as one call with one wake-up of the threads; and its head.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/decoder.h"

namespace qfuse::cpu {

// Without a communicator the rank is alone.
void run_decoder(Context& context, const DecoderProblem& problem, comm::Communicator* communicator);

void run_head(Context& context, const HeadProblem& problem);

}  // namespace qfuse::cpu
