// The matmul's driver. It computes rectangles of a rank's product on the context's threads, in the loops that
// blocking.h shows, and hands over each row of a tile while it is still in the cache.
#pragma once

#include <span>

#include "cpu/matmul/activations.h"
#include "cpu/matmul/weights.h"
#include "qfuse/quantized.h"

namespace qfuse::cpu {

// It depends only on the problem's types and scale formats.
const MatmulKernel& kernel_for(const Kernels& kernels, const ProductProblem& problem);
const MatmulKernel& kernel_for(const Kernels& kernels, Scheme x, Scheme weight);

// A product may have several parts: weights of one kind that meet the same activations, such as those for queries,
// keys and values. They share the packing and the threads' tasks. Their columns are numbered side by side, each part's
// from the next multiple of kMaxNr.
class Product {
 public:
  // Called on any thread. The columns are at most kMaxNc, and lie in one part. With a single part, they start at a
  // multiple of kColumnStep.
  using Sink = FunctionRef<void(int64_t row, Range columns, const float* values, const Worker& worker)>;
  // The same, with each column's partner.
  using PairSink =
      FunctionRef<void(int64_t row, Range columns, const float* values, const float* partners, const Worker& worker)>;
  // Called often, on the calling thread alone. It may throw.
  using Poll = FunctionRef<void()>;

  Product(Context& context, std::span<const ProductProblem> parts, const MatmulKernel& kernel,
          const RowOrder* order = nullptr);
  Product(Context& context, const ProductProblem& problem, const MatmulKernel& kernel, const RowOrder* order = nullptr)
      : Product(context, std::span(&problem, 1), kernel, order) {}
  Product(Context& context, const ProductProblem& problem)
      : Product(context, problem, kernel_for(context.kernels(), problem)) {}

  // Whether these may be parts of one product, if they have the same activations.
  static bool go_together(const ProductProblem& a, const ProductProblem& b) {
    return a.weights.type == b.weights.type && a.weights.layout == b.weights.layout &&
           a.weights.transposed == b.weights.transposed && a.weight_groups.format == b.weight_groups.format;
  }

  // The most of the context's shared scratch that compute() uses for up to `rows` rows.
  static int64_t scratch_bytes(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                               int64_t rows);

  // The columns start at a multiple of kColumnStep. Calls that have the same rows, one after the other, share their
  // packing.
  void compute(Range rows, Range columns, Sink sink, Poll poll);
  // For a gated unit: the first `columns` columns, each with the one `distance` further on.
  void compute_pairs(Range rows, int64_t columns, int64_t distance, PairSink sink);

 private:
  class Task;

  // Calls `body(task, share)` on the threads. Each column stands for `weights_each` of the weights'.
  void share_out(Range rows, Range columns, int64_t step, int weights_each, Poll poll,
                 FunctionRef<void(Task&, Range share)> body);

  Context& context_;
  std::span<const ProductProblem> parts_;
  const MatmulKernel& kernel_;
  PackedActivations activations_;
  Scaling scaling_;
};

}  // namespace qfuse::cpu
