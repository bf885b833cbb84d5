// CANN's norms, activations and quantizers on the CPU.
#pragma once

#include "cpu/context.h"
#include "problem/rows.h"

namespace qfuse::cpu {

void transform_rows(Context& context, const RowsProblem& problem);

}  // namespace qfuse::cpu
