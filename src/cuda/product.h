// One rank's product, a chunk at a time.
#pragma once

#include "cuda/plan.h"

namespace qfuse::cuda {

class Product {
 public:
  // `layout` has been reserved, and has what the plan added for every chunk.
  Product(Context& context, const ProductPlan& plan, const ScratchLayout& layout, const MatmulProblem& problem);

  // Both queue their work. The partial result lasts until the next call.
  Partial compute(const Chunk& chunk);
  // Without an exchange: all the way to the output, in as few kernels as will do.
  void finish(const Chunk& chunk);

 private:
  [[nodiscard]] std::byte* scratch(Scratch part) const { return context_.scratch(layout_, part); }

  Partial partial_for(const Chunk& chunk);
  const Matrix& column_scales();
  const std::byte* row_scales(Range rows);
  uint8_t* cleared_flags(const Chunk& chunk);
  Lines lines_of(const Side& side, const Operand& operand, Range rows, Scratch part, uint8_t* extreme_rows);
  [[nodiscard]] std::optional<Matrix> output_for_gemm(const Partial& partial) const;

  void multiply_few_rows(const Partial& partial, const Epilogue& epilogue);
  void multiply(const Chunk& chunk, const Matrix& totals);
  void set_block_scales(Gemm& gemm, const Chunk& chunk);
  void multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals);

  Context& context_;
  const ProductPlan& plan_;
  const ScratchLayout& layout_;
  const MatmulProblem& matmul_;
  const ProductProblem& problem_;
  Operands operands_;
  Matrix copied_column_scales_;
};

// The job that copies an area of an operand to `place`, with the type and the padding of `lines`.
OperandJob padded_copy(const Operand& source, const Chunk& area, std::byte* place, const Lines& lines);

// Queues the fastest kernel that can do the job.
void launch_epilogue(Queue& queue, const EpilogueJob& job);

}  // namespace qfuse::cuda
