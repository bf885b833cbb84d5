// Add + LayerNorm + quantize as the arguments of CANN's call.
#pragma once

#include "reference/norm.h"
#include "support/cann.h"

namespace support {

// With a residual and a beta.
reference::NormInputs random_norm_inputs(Random& random, DataType type, const Dims& shape, int gamma_rank = 1);

// Without scales or zero points, and with blank outputs.
struct NormCall {
  NormCall(const reference::NormInputs& inputs, const char* mode, Layout layout = Layout::contiguous);

  [[nodiscard]] Planned plan() const;
  void run() const;

  Tensors tensors;
  Description x1, x2, gamma, beta, bias, sum;
  std::array<Description, 2> scales, zero_points, codes, row_scales;
  const char* quant_mode;
  double epsilon;
  bool additional_output = true;
  bool divide = true;
};

}  // namespace support
