// The rules that linear and all_reduce share.
#pragma once

#include "api/argument.h"
#include "core/function_ref.h"
#include "problem/exchange.h"
#include "qfuse/communicator.h"

namespace qfuse::api {

// For a sum of this type and shape, which has at least one dimension. `fp8` is the kind that Exchange::fp8 stands for.
// Each of the scales is checked against the outputs by `expect_apart`.
ExchangeProblem check_exchange(const View& sum, Exchange exchange, const std::optional<ExchangeScales>& scales,
                               ExchangeKind fp8, FunctionRef<void(const Argument&)> expect_apart);

// Where the sum is the output.
ExchangeProblem check_exchange(const Argument& output, Exchange exchange, const std::optional<ExchangeScales>& scales,
                               ExchangeKind fp8);

}  // namespace qfuse::api
