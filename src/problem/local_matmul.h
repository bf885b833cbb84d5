// CANN's quantized matmul on one rank, after its arguments have been checked. docs/cann_operators.md has the
// arithmetic.
#pragma once

#include "problem/matmul.h"

namespace qfuse {

// The output's type decides what becomes of the product p:
//
//   a layer float   p + bias, rounded once
//   int8            round(p) + round(offsets), saturated. Without offsets, the packed column scales hold them.
//   int32           the product's integer totals, without its scales
struct LocalMatmulProblem {
  ProductProblem product;
  Matrix bias{};     // optional; one row of a layer float
  Matrix offsets{};  // optional; one row of fp32
  Matrix output{};
};

}  // namespace qfuse
