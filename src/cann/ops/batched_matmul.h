// What the quantized matmul without an all-reduce runs, once its tensors have been checked.
#pragma once

#include "backend/engine.h"

namespace qfuse::cann {

// A tensor whose first axes count batches, which may be broadcast.
struct Batched {
  View view;
  int inner_rank = 0;

  [[nodiscard]] Dims batch_shape() const { return first_of(view.shape, view.rank() - inner_rank); }
  // For a position in the output's batches.
  [[nodiscard]] View at(const Dims& batches, int64_t index) const;
};

// x1 is (m, k), x2 is (k, n), and scales that change along k are (rows or columns, groups).
struct BatchedMatmul {
  Dims batches;
  int64_t m = 0, k = 0, n = 0;
  Weights weights;
  Batched x1, x2, x1_scale, x2_scale, bias, out;
  View offsets;
  ScaleFormat x1_format, x2_format;
  bool bias_before_scales = false;
  // The chip multiplies single fp32 scales together and packs the result, which drops its last 13 bits.
  bool packs_scales = false;
  // In T-CG mode, which has no batches: the FP4 weights times these, rounded to E4M3FN, are what is multiplied.
  std::optional<View> fp4_scales;

  [[nodiscard]] int64_t workspace_bytes() const;
  void run(backend::Engine& engine, std::byte* workspace) const;
};

}  // namespace qfuse::cann
