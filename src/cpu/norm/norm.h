#pragma once

#include "cpu/context.h"
#include "problem/norm.h"

namespace qfuse::cpu {

void add_norm_quant(Context& context, const NormProblem& problem);

}  // namespace qfuse::cpu
