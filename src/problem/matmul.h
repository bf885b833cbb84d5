// Quantized matmul + all-reduce, after its arguments have been checked. Every mode is one computation with three
// independent choices: the element types, what one scale covers, and the exchange.
// docs/matmul_all_reduce.md has the arithmetic.
#pragma once

#include "core/matrix.h"
#include "problem/exchange.h"

namespace qfuse {

// Memory is [k][n], or [n][k] when transposed, and is dense or else tiled as NZ.
struct Weights {
  const std::byte* data = nullptr;
  DataType type = DataType::int8;
  bool transposed = false;
  bool nz = false;
};

// Scales that change along k, and so apply inside the sum. Each matrix has a column for each group of k.
struct GroupScales {
  int64_t depth = 0;  // the elements along k in a group; 0 where there are no such scales
  int64_t rows_covered = 1;
  int64_t columns_covered = 1;
  int64_t batch_rows = 1;  // blocks of rows start anew in each batch
  Matrix of_activations;
  Matrix of_weights;

  [[nodiscard]] Range groups_of(Range depths) const { return {depths.begin / depth, ceil_div(depths.end, depth)}; }
  [[nodiscard]] int64_t scale_row(int64_t row) const {
    return row / batch_rows * ceil_div(batch_rows, rows_covered) + row % batch_rows / rows_covered;
  }
};

// p = ((activations x weights + bias) * column_scales) * row_scales, on one rank.
struct ProductProblem {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  Matrix activations;  // rows are dense
  Weights weights;
  GroupScales group_scales;
  Matrix bias;           // optional; one row, int32 for int8 elements and else fp32
  Matrix column_scales;  // optional; one row
  Matrix row_scales;     // optional; one column, fp32

  [[nodiscard]] bool integer() const { return weights.type == DataType::int8; }
};

struct MatmulProblem {
  ProductProblem product;
  ExchangeProblem exchange;
};

}  // namespace qfuse
