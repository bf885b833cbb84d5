// Add + norm + quantize, after its arguments have been checked. docs/add_layer_norm_quant.md has the arithmetic.
#pragma once

#include <array>

#include "problem/quantized.h"

namespace qfuse {

enum class Quantization : uint8_t { static_divide, static_multiply, dynamic };

struct NormOutput {
  Quantization quantization = Quantization::dynamic;
  Matrix scales;           // one for each column; optional in dynamic mode
  Matrix zero_points;      // optional; of the scales' type
  QuantizedMatrix result;  // it has scales in dynamic mode, none of which covers more than a row
};

struct NormProblem {
  int64_t rows = 0;
  int64_t width = 0;
  Matrix x1;  // optional
  Matrix x2;
  Matrix bias;  // optional
  Matrix gamma;
  Matrix beta;  // optional
  Matrix sum;   // optional; may be x1 or x2
  float epsilon = 0;
  bool subtract_mean = true;
  int output_count = 1;
  std::array<NormOutput, 2> outputs;
};

}  // namespace qfuse
