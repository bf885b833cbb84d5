// Add + LayerNorm + quantize, after its arguments have been checked. docs/add_layer_norm_quant.md has the arithmetic.
#pragma once

#include <array>

#include "core/matrix.h"

namespace qfuse {

enum class Quantization : uint8_t { static_divide, static_multiply, dynamic };

struct NormOutput {
  Matrix scales;       // one for each column; optional in dynamic mode
  Matrix zero_points;  // optional; of the scales' type
  Matrix codes;
  Matrix row_scales;  // written in dynamic mode
};

struct NormProblem {
  int64_t rows = 0;
  int64_t width = 0;
  Matrix x1;
  Matrix x2;
  Matrix bias;  // optional
  Matrix gamma;
  Matrix beta;
  Matrix sum;  // optional; may be x1 or x2
  float epsilon = 0;
  Quantization quantization = Quantization::dynamic;
  int output_count = 1;
  std::array<NormOutput, 2> outputs;
};

}  // namespace qfuse
