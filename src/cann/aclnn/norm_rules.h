// The vendor's rules for the arguments of add + LayerNorm + quantize.
#pragma once

#include "cann/aclnn/tensor.h"
#include "problem/norm.h"

namespace qfuse::cann {

struct NormTensors {
  const Tensor &x1, &x2, &gamma, &beta, &bias, &scales1, &scales2, &zero_points1, &zero_points2;
  const Tensor &y1, &y2, &sum, &row_scales1, &row_scales2;
};

struct NormOptions {
  Quantization quantization;
  double epsilon;
  bool write_sum;
};

NormProblem check_norm(const NormTensors& tensors, const NormOptions& options);

}  // namespace qfuse::cann
