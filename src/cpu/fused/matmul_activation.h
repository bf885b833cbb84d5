// Matmul + activation + quantize. Each tile is activated while it is in the cache.
#pragma once

#include "cpu/context.h"
#include "problem/fused.h"

namespace qfuse::cpu {

void matmul_activation(Context& context, const MatmulActivationProblem& problem);

}  // namespace qfuse::cpu
