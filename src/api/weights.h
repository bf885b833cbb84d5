// A linear layer's weight, given or packed, as its part of a product.
#pragma once

#include "api/quantized_argument.h"
#include "backend/engine.h"
#include "problem/matmul.h"
#include "qfuse/linear.h"

namespace qfuse::api {

struct CheckedWeight {
  CheckedWeight(const backend::Engine& engine, const Quantized& weight);
  CheckedWeight(const backend::Engine& engine, const Packed& weight);

  // Fills in all that depends on the weight alone.
  void describe(ProductProblem& product) const;

  Dims shape;
  Scheme scheme{};
  Weights codes;
  View scales;
  bool has_zero_points = false;
  std::optional<QuantizedArgument> given;
};

}  // namespace qfuse::api
