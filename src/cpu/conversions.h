// CANN's two helper operators. They run once for a model, so they use neither threads nor kernels.
#pragma once

#include "problem/conversions.h"

namespace qfuse::cpu {

void pack_scales(const ScalePackingProblem& problem);
void convert_to_nz(const NzConversionProblem& problem, std::byte* workspace);

}  // namespace qfuse::cpu
