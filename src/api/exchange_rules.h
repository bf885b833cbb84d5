// The rules that linear and all_reduce share.
#pragma once

#include "api/argument.h"
#include "problem/exchange.h"
#include "qfuse/communicator.h"

namespace qfuse::api {

// For an output with at least one dimension. `fp8` is the kind that Exchange::fp8 stands for.
ExchangeProblem check_exchange(const Argument& output, Exchange exchange, const std::optional<ExchangeScales>& scales,
                               ExchangeKind fp8);

}  // namespace qfuse::api
