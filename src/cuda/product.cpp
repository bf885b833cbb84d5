#include "cuda/product.h"

#include <cassert>

namespace qfuse::cuda {

using DataType::float32;

OperandJob padded_copy(const Operand& source, const Chunk& area, std::byte* place, const Lines& lines) {
  return {source, area, dense_matrix(place, lines.type, lines.rows, lines.pitch), {{0, lines.rows}, {0, lines.pitch}}};
}

Product::Product(Context& context, const ProductPlan& plan, const ScratchLayout& layout, const ProductProblem& problem)
    : context_(context),
      plan_(plan),
      layout_(layout),
      problem_(problem),
      activations_{problem.activations, problem.activation_groups},
      weights_{weight_codes(problem), problem.weight_groups} {
  assert(plan.is_aligned_as(problem));
}

// The first chunk makes any copy, for all of them.
const Matrix& Product::column_scales() {
  if (!plan_.copies_column_scales) return problem_.column_scales;
  if (!copied_column_scales_) {
    const int64_t n = problem_.n;
    copied_column_scales_ = dense_matrix(scratch(Scratch::weight_scales), float32, 1, n);
    context_.queue().launch(ScalesJob{{problem_.column_scales}, {0, 1}, 1, n, copied_column_scales_, 1, n});
  }
  return copied_column_scales_;
}

Partial Product::compute(const Chunk& chunk) {
  Queue& queue = context_.queue();
  uint8_t* extreme_rows = nullptr;
  uint8_t* extreme_columns = nullptr;
  if (plan_.scaling == Scaling::folded) {
    const int64_t flags = chunk.rows.size() + chunk.columns.size();
    extreme_rows = reinterpret_cast<uint8_t*>(scratch(Scratch::extreme_flags));
    extreme_columns = extreme_rows + chunk.rows.size();
    queue.fill(extreme_rows, 0, flags);
  }
  Gemm gemm{lines_of(plan_.activations, activations_, chunk.rows, Scratch::activations, extreme_rows),
            lines_of(plan_.weights, weights_, chunk.columns, Scratch::weights, extreme_columns), plan_.depth, nullptr};
  gemm.totals = scratch(Scratch::totals);
  const Matrix totals = dense_matrix(gemm.totals, gemm.totals_type(), gemm.activations.rows, gemm.weights.rows);

  if (plan_.scaling == Scaling::in_gemm) {
    multiply_with_block_scales(gemm, chunk);
  } else if (plan_.scaling == Scaling::by_blocks) {
    multiply_by_blocks(gemm, chunk, totals);
  } else {
    queue.multiply(gemm);
  }
  if (plan_.scaling == Scaling::folded) {
    queue.launch(ExtremeScalesJob{activations_, weights_, chunk, problem_.k, extreme_rows, extreme_columns, totals});
  }
  return {totals, chunk, problem_.bias, column_scales(), problem_.row_scales};
}

Lines Product::lines_of(const Side& side, const Operand& operand, Range rows, Scratch part, uint8_t* extreme_rows) {
  if (const auto lines = side.in_place(operand.codes, rows, plan_.depth)) return *lines;
  const int64_t count = round_up(rows.size(), side.row_step);
  std::byte* const place = scratch(part);
  const Lines lines{place, side.gemm_type, count, plan_.depth};
  OperandJob job = padded_copy(operand, {rows, {0, problem_.k}}, place, lines);
  if (operand.groups) job.extreme_rows = extreme_rows;
  context_.queue().launch(job);
  return lines;
}

void Product::multiply_with_block_scales(Gemm gemm, const Chunk& chunk) {
  const int64_t blocks = ceil_div(problem_.k, kBlockSide);
  const int64_t rows = gemm.activations.rows;
  std::byte* const of_rows = scratch(Scratch::activation_scales);
  const Matrix by_block(View(of_rows, float32, {rows, blocks}, {1, rows}), 1);
  context_.queue().launch(ScalesJob{problem_.activation_groups, chunk.rows, 1, blocks, by_block, rows, blocks});

  const int64_t column_blocks = ceil_div(chunk.columns.size(), kBlockSide);
  const int64_t padded = round_up(blocks, kBlockScalesStep);
  std::byte* const of_columns = scratch(Scratch::weight_scales);
  context_.queue().launch(ScalesJob{problem_.weight_groups, chunk.columns, kBlockSide, blocks,
                                    dense_matrix(of_columns, float32, column_blocks, padded), column_blocks, padded});

  gemm.activation_scales = of_rows;
  gemm.weight_scales = of_columns;
  context_.queue().multiply(gemm);
}

void Product::multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals) {
  Gemm block = whole;
  block.totals = scratch(Scratch::block_sums);
  const Matrix sums = dense_matrix(block.totals, float32, whole.activations.rows, whole.weights.rows);
  for (int64_t first = 0; first < problem_.k; first += kBlockSide) {
    block.activations.data = whole.activations.data + bytes_of(whole.activations.type, first);
    block.weights.data = whole.weights.data + bytes_of(whole.weights.type, first);
    block.depth = std::min(kBlockSide, whole.depth - first);
    context_.queue().multiply(block);
    context_.queue().launch(
        AddBlockJob{problem_.activation_groups, problem_.weight_groups, chunk, first, sums, totals});
  }
}

}  // namespace qfuse::cuda
