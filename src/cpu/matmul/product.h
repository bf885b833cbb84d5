// The matmul's driver. It computes rectangles of a rank's product on the context's threads, in the loops that
// blocking.h shows, and hands over each row of a tile while it is still in the cache.
#pragma once

#include "cpu/matmul/activations.h"
#include "cpu/matmul/weights.h"

namespace qfuse::cpu {

// It depends only on the problem's types and scale formats.
const MatmulKernel& kernel_for(const Kernels& kernels, const ProductProblem& problem);

class Product {
 public:
  // Called on any thread. The columns start at a multiple of kColumnStep, and are at most kMaxNc.
  using Sink = FunctionRef<void(int64_t row, Range columns, const float* values, const Worker& worker)>;
  // Called often, on the calling thread alone. It may throw.
  using Poll = FunctionRef<void()>;

  Product(Context& context, const ProductProblem& problem, const MatmulKernel& kernel);
  Product(Context& context, const ProductProblem& problem)
      : Product(context, problem, kernel_for(context.kernels(), problem)) {}

  // The most of the context's shared scratch that compute() uses for up to `rows` rows.
  static int64_t scratch_bytes(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                               int64_t rows);

  // The columns start at a multiple of kColumnStep. Calls that have the same rows, one after the other, share their
  // packing.
  void compute(Range rows, Range columns, Sink sink, Poll poll);

 private:
  class Task;

  void compute_pass(Range rows, Range columns, Sink sink, Poll poll);

  Context& context_;
  const ProductProblem& problem_;
  const MatmulKernel& kernel_;
  PackedActivations activations_;
  WeightPanels weights_;
  Scaling scaling_;
};

}  // namespace qfuse::cpu
