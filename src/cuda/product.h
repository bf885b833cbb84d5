// One rank's product, a chunk at a time.
#pragma once

#include "cuda/plan.h"

namespace qfuse::cuda {

class Product {
 public:
  // `layout` has been reserved, and has what the plan added for every chunk.
  Product(Context& context, const ProductPlan& plan, const ScratchLayout& layout, const ProductProblem& problem);

  // Queues the work. The result lasts until the next call.
  Partial compute(const Chunk& chunk);

 private:
  [[nodiscard]] std::byte* scratch(Scratch part) const { return context_.scratch(layout_, part); }

  const Matrix& column_scales();
  Lines lines_of(const Side& side, const Operand& operand, Range rows, Scratch part, uint8_t* extreme_rows);
  void multiply_with_block_scales(Gemm gemm, const Chunk& chunk);
  void multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals);

  Context& context_;
  const ProductPlan& plan_;
  const ScratchLayout& layout_;
  const ProductProblem& problem_;
  Operand activations_;
  Operand weights_;
  Matrix copied_column_scales_;
};

// The job that copies an area of an operand to `place`, with the type and the padding of `lines`.
OperandJob padded_copy(const Operand& source, const Chunk& area, std::byte* place, const Lines& lines);

}  // namespace qfuse::cuda
