// One rank's product, a chunk at a time.
#pragma once

#include "cuda/context.h"
#include "cuda/plan.h"

namespace qfuse::cuda {

class Product {
 public:
  Product(Context& context, const ProductProblem& problem);

  // Queues the work. The result lasts until the next call.
  Partial compute(const Chunk& chunk);

 private:
  Lines lines_of(const Side& side, Range rows, Scratch part, uint8_t* extreme_rows);
  void multiply_with_block_scales(Gemm gemm, const Chunk& chunk);
  void multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals);

  Context& context_;
  const ProductProblem& problem_;
  ProductPlan plan_;
  Matrix column_scales_;
};

// A weight in the GPU's own layout, which cuBLASLt can take without a copy wherever it takes the type.
struct PackedWeight {
  Memory memory;
  int64_t bytes;
  Weights codes;
  View scales;
};

PackedWeight pack(Context& context, const ProductProblem& problem, const View& scales);

}  // namespace qfuse::cuda
