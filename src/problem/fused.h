// A matmul together with the step that makes the next layer's codes from it, after a door has checked the arguments.
// docs/fused_calls.md has the arithmetic.
#pragma once

#include <span>

#include "problem/activation.h"
#include "problem/matmul.h"
#include "problem/norm.h"

namespace qfuse {

// result = quantize(function(gate + bias) * (up + bias)), or without `gated` just the first factor.
struct MatmulActivationProblem {
  // One, whose columns are the gate's and then any of the up projection's. Or one for each, with the same activations
  // and the same kind of weights.
  std::span<const ProductProblem> products;
  ActivationFunction function = ActivationFunction::silu;
  bool gated = false;
  std::array<Matrix, 2> biases{};  // optional; one row for each product
  QuantizedMatrix result{};        // none of its scales covers more than a row

  [[nodiscard]] constexpr int64_t columns() const { return products[0].n / (gated && products.size() == 1 ? 2 : 1); }
};

// The matmul's output is the norm's x2. It lives only in scratch memory, so both have a type but no address.
struct MatmulNormProblem {
  MatmulProblem matmul;
  NormProblem norm;  // with one dynamic output
  // Each rank normalizes only its own rows, and the norm's x1 and sum hold only those.
  bool split_rows = false;
  bool has_residual = false;  // a rank that owns no rows has no x1 to tell by
};

// The rows that a rank owns when they are split.
constexpr Range rows_owned_by(int rank, int ranks, int64_t rows) { return Range{0, rows}.share(rank, ranks); }

}  // namespace qfuse
