// The vendor's rules for the tensors of quantized matmul + all-reduce. The types and ranks of the scales select the
// mode.
#pragma once

#include "cann/aclnn/tensor.h"
#include "problem/matmul.h"

namespace qfuse::cann {

struct MatmulTensors {
  const Tensor &x1, &x2, &bias, &x3, &x1_scale, &x2_scale, &comm_scale1, &comm_scale2, &output;
};

struct MatmulOptions {
  bool int8_only = false;
  int64_t group_size = 0;
  int64_t comm_quant_mode = 0;
};

MatmulProblem check_matmul(const MatmulTensors& tensors, const MatmulOptions& options, int ranks);

}  // namespace qfuse::cann
