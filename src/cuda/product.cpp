#include "cuda/product.h"

namespace qfuse::cuda {
namespace {

using enum DataType;

OperandJob padded_copy(const Operand& source, const Chunk& area, std::byte* place, const Lines& lines) {
  return {source, area, dense_matrix(place, lines.type, lines.rows, lines.pitch), {{0, lines.rows}, {0, lines.pitch}}};
}

}  // namespace

Product::Product(Context& context, const ProductProblem& problem)
    : context_(context),
      problem_(problem),
      plan_(problem, context.capability()),
      column_scales_(problem.column_scales) {
  // The epilogue reads these for every row, so they should suit its wide loads.
  if (!column_scales_ || (is_layer_float(column_scales_.type()) && column_scales_.dense_rows())) return;
  std::byte* const place = context.scratch(Scratch::weight_scales, bytes_of(float32, problem.n));
  column_scales_ = dense_matrix(place, float32, 1, problem.n);
  context.queue().launch(ScalesJob{{problem.column_scales}, {0, 1}, 1, problem.n, column_scales_, 1, problem.n});
}

Partial Product::compute(const Chunk& chunk) {
  Queue& queue = context_.queue();
  uint8_t* extreme_rows = nullptr;
  uint8_t* extreme_columns = nullptr;
  if (plan_.scaling == Scaling::folded) {
    const int64_t flags = chunk.rows.size() + chunk.columns.size();
    extreme_rows = reinterpret_cast<uint8_t*>(context_.scratch(Scratch::extreme_flags, flags));
    extreme_columns = extreme_rows + chunk.rows.size();
    queue.fill(extreme_rows, 0, flags);
  }
  Gemm gemm{lines_of(plan_.activations, chunk.rows, Scratch::activations, extreme_rows),
            lines_of(plan_.weights, chunk.columns, Scratch::weights, extreme_columns), plan_.depth, nullptr};
  gemm.totals = context_.scratch(Scratch::totals, bytes_of(float32, gemm.activations.rows * gemm.weights.rows));
  const Matrix totals = dense_matrix(gemm.totals, gemm.totals_type(), gemm.activations.rows, gemm.weights.rows);

  if (plan_.scaling == Scaling::in_gemm) {
    multiply_with_block_scales(gemm, chunk);
  } else if (plan_.scaling == Scaling::by_blocks) {
    multiply_by_blocks(gemm, chunk, totals);
  } else {
    queue.multiply(gemm);
  }
  if (plan_.scaling == Scaling::folded) {
    queue.launch(ExtremeScalesJob{plan_.activations.operand, plan_.weights.operand, chunk, problem_.k, extreme_rows,
                                  extreme_columns, totals});
  }
  return {totals, chunk, problem_.bias, column_scales_, problem_.row_scales};
}

Lines Product::lines_of(const Side& side, Range rows, Scratch part, uint8_t* extreme_rows) {
  if (const auto lines = side.in_place(rows, plan_.depth)) return *lines;
  const int64_t count = round_up(rows.size(), side.row_step);
  std::byte* const place = context_.scratch(part, bytes_of(side.gemm_type, count * plan_.depth));
  const Lines lines{place, side.gemm_type, count, plan_.depth};
  OperandJob job = padded_copy(side.operand, {rows, {0, problem_.k}}, place, lines);
  if (side.operand.groups) job.extreme_rows = extreme_rows;
  context_.queue().launch(job);
  return lines;
}

void Product::multiply_with_block_scales(Gemm gemm, const Chunk& chunk) {
  const int64_t blocks = ceil_div(problem_.k, kBlockSide);
  const int64_t rows = gemm.activations.rows;
  std::byte* const of_rows = context_.scratch(Scratch::activation_scales, bytes_of(float32, rows * blocks));
  const Matrix by_block(View(of_rows, float32, {rows, blocks}, {1, rows}), 1);
  context_.queue().launch(ScalesJob{problem_.activation_groups, chunk.rows, 1, blocks, by_block, rows, blocks});

  const int64_t tiles = ceil_div(chunk.columns.size(), kBlockSide);
  const int64_t padded = round_up(blocks, kBlockScalesStep);
  std::byte* const of_tiles = context_.scratch(Scratch::weight_scales, bytes_of(float32, tiles * padded));
  context_.queue().launch(ScalesJob{problem_.weight_groups, chunk.columns, kBlockSide, blocks,
                                    dense_matrix(of_tiles, float32, tiles, padded), tiles, padded});

  gemm.activation_scales = of_rows;
  gemm.weight_scales = of_tiles;
  context_.queue().multiply(gemm);
}

void Product::multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals) {
  Gemm block = whole;
  block.totals = context_.scratch(Scratch::block_sums, bytes_of(float32, whole.activations.rows * whole.weights.rows));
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

PackedWeight pack(Context& context, const ProductProblem& problem, const View& scales) {
  const Lines lines{nullptr, problem.weights.type, round_up(problem.n, kRowStep), round_up(problem.k, kDepthStep)};
  const int64_t code_bytes = bytes_of(lines.type, lines.rows * lines.pitch);
  const int64_t scale_count = product_of(scales.shape);
  const int64_t bytes = code_bytes + bytes_of(scales.type, scale_count);
  const Memory memory = context.driver().allocate(context.gpu(), bytes);
  const View kept(memory.get() + code_bytes, scales.type, scales.shape, {}, scales.device);
  context.run([&] {
    context.queue().launch(
        padded_copy({weight_codes(problem), {}}, {{0, problem.n}, {0, problem.k}}, memory.get(), lines));
    context.queue().launch(CopyJob{Matrix(scales, scales.rank()), Matrix(kept, kept.rank()), 1, scale_count});
  });
  return {memory, bytes, {memory.get(), lines.type, Weights::Layout::packed, true, lines.pitch}, kept};
}

}  // namespace qfuse::cuda
