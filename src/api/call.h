// What every function of the native API does around its work.
#pragma once

#include "comm/communicator.h"
#include "core/function_ref.h"
#include "ops/processor.h"
#include "qfuse/communicator.h"

namespace qfuse::api {

// Runs `body` with the context to itself and with the default floating-point modes.
void run_call(Context& context, FunctionRef<void(const ops::Processor&)> body);

// The same with an optional communicator, which fails on every rank if anything is thrown.
void run_call(Context& context, Communicator* comm, FunctionRef<void(const ops::Processor&, comm::Communicator*)> body);

}  // namespace qfuse::api
