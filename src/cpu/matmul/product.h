// Computes rectangles of a rank's product p on the context's threads, and hands over each row of a tile while it is
// still in cache.
#pragma once

#include "cpu/matmul/blocking.h"
#include "cpu/matmul/packed_activations.h"
#include "cpu/matmul/weight_panels.h"

namespace qfuse::cpu {

class Product {
 public:
  // Called on any thread. The columns start at a multiple of kPieceColumns, and are at most kMostTileColumns.
  using Sink = FunctionRef<void(int64_t row, Range columns, const float* values)>;
  // Called often, on the calling thread alone. It may throw.
  using Poll = FunctionRef<void()>;

  Product(Context& context, const ProductProblem& problem);

  void compute(Range rows, Range columns, Sink sink, Poll poll);

 private:
  class Task;

  void compute_band(Range rows, Range columns, Sink sink, Poll poll);

  Context& context_;
  const ProductProblem& problem_;
  const ProductKernels& kernels_;
  PackedActivations activations_;
  WeightPanels weights_;
};

}  // namespace qfuse::cpu
