// The rules for a matmul's x1 and x2, which every mode shares.
#pragma once

#include "cann/aclnn/argument.h"
#include "problem/matmul.h"

namespace qfuse::cann {

struct Operands {
  Operands(const Tensor& activations, const Tensor& weights, bool int8_only);

  [[nodiscard]] Weights weights() const {
    return {bytes_at(x2.view()), x2.type(), x2.nz() ? Weights::Layout::nz : Weights::Layout::lines, transposed,
            transposed ? k : n};
  }

  Argument x1;
  Argument x2;
  int64_t m;
  int64_t k;
  int64_t n;
  int64_t batch_rows;
  // Where k or n is 1 both may hold. Then the memory is the same either way, and the scale shapes of both are allowed.
  bool plain;
  bool transposed;
};

}  // namespace qfuse::cann
