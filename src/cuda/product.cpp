#include "cuda/product.h"

#include <cassert>

namespace qfuse::cuda {

using DataType::float32;

namespace {

// For the types that ProductPlan has chosen.
Job few_rows_job(const FewRows& job, bool plain_x, bool mx, int capability) {
  using namespace formats;
  const DataType weight = job.given.weights.codes.type();
  if (weight == DataType::int8) return FewRowsJob<Int8, Int8, false>{job};
  if (weight == DataType::e2m1)
    return plain_x ? Job(FewRowsJob<Brain, E2M1, true>{job}) : FewRowsJob<E2M1, E2M1, true>{job};
  if (!plain_x) return mx ? Job(FewRowsJob<E4M3, E4M3, true>{job}) : FewRowsJob<E4M3, E4M3, false>{job};
  if (mx) return FewRowsJob<Brain, AnyFloat8, true>{job};
  if (weight == DataType::e4m3 && capability >= kHopper) return FewRowsJob<Brain, E4M3, false>{job};
  return FewRowsJob<Brain, AnyFloat8, false>{job};
}

}  // namespace

OperandJob padded_copy(const Operand& source, const Chunk& area, std::byte* place, const Lines& lines) {
  return {source, area, dense_matrix(place, lines.type, lines.rows, lines.pitch), {{0, lines.rows}, {0, lines.pitch}}};
}

void launch_epilogue(Queue& queue, const EpilogueJob& job) {
  if (is_aligned(job.partial, job.epilogue, job.chunk)) return queue.launch(AlignedEpilogueJob(job));
  queue.launch(job);
}

Product::Product(Context& context, const ProductPlan& plan, const ScratchLayout& layout, const MatmulProblem& problem)
    : context_(context),
      plan_(plan),
      layout_(layout),
      matmul_(problem),
      problem_(problem.product),
      operands_{{problem_.activations, problem_.activation_groups},
                {weight_codes(problem_), problem_.weight_groups},
                problem_.k} {
  assert(plan.is_aligned_as(problem_));
}

Partial Product::compute(const Chunk& chunk) {
  const Partial partial = partial_for(chunk);
  plan_.few_rows ? multiply_few_rows(partial, {}) : multiply(chunk, partial.totals);
  return partial;
}

void Product::finish(const Chunk& chunk) {
  const Partial partial = partial_for(chunk);
  if (is_aligned(partial, matmul_.epilogue, chunk)) {
    if (plan_.few_rows) return multiply_few_rows(partial, matmul_.epilogue);
    if (const auto output = output_for_gemm(partial)) return multiply(chunk, *output);
  }
  launch_epilogue(context_.queue(), {compute(chunk), matmul_.epilogue, chunk});
}

Partial Product::partial_for(const Chunk& chunk) {
  const Matrix totals = dense_matrix(scratch(Scratch::totals), plan_.totals_type, chunk.rows.size(),
                                     round_up(chunk.columns.size(), kRowStep));
  if (plan_.scaling == Scaling::rows_in_gemm) return {.totals = totals, .held = chunk, .addend = matmul_.addend};
  return {totals, chunk, problem_.bias, column_scales(), problem_.row_scales, matmul_.addend};
}

// The chunk's part of an aligned output, if cuBLASLt can store its totals there and nothing remains to be done.
std::optional<Matrix> Product::output_for_gemm(const Partial& partial) const {
  const Matrix& output = matmul_.epilogue.output;
  const auto& [rows, columns] = partial.held;
  const bool finished = !partial.bias && !partial.column_scales && !partial.row_scales && !partial.addend &&
                        !matmul_.epilogue.has_terms() && plan_.totals_type == output.type();
  if (!finished || rows.size() % plan_.activations.row_step != 0 || output.pitch() < columns.size() ||
      bytes_of(output.type(), output.pitch()) > INT32_MAX)
    return std::nullopt;
  const View part(output.at(rows.begin, columns.begin), output.type(), {rows.size(), columns.size()},
                  {output.pitch(), 1});
  return Matrix(part, 1);
}

// The first chunk makes any copy, for all of them.
const Matrix& Product::column_scales() {
  const Matrix& given = problem_.column_scales;
  const int64_t n = problem_.n;
  const bool suits_gemm = given && given.type() == float32 && is_aligned(given) && n % kRowStep == 0;
  if (plan_.scaling == Scaling::rows_in_gemm ? suits_gemm : !plan_.copies_column_scales) return given;
  if (!copied_column_scales_) {
    const int64_t padded = round_up(n, kRowStep);
    copied_column_scales_ = dense_matrix(scratch(Scratch::weight_scales), float32, 1, padded);
    context_.queue().launch(ScalesJob{{given}, {0, 1}, 1, n, copied_column_scales_, 1, padded});
  }
  return copied_column_scales_;
}

// As a dense and aligned vector of fp32.
const std::byte* Product::row_scales(Range rows) {
  const Matrix& given = problem_.row_scales;
  if (given && has_whole_elements(given, float32) && given.pitch() == 1 &&
      reinterpret_cast<uintptr_t>(given.at(rows.begin, 0)) % kLineAlignment == 0)
    return given.at(rows.begin, 0);
  const Matrix copy = dense_matrix(scratch(Scratch::activation_scales), float32, rows.size(), 1);
  context_.queue().launch(ScalesJob{{given}, rows, 1, 1, copy, rows.size(), 1});
  return copy.data();
}

// For OperandJob: one for each of the chunk's rows, and then for each of its columns.
uint8_t* Product::cleared_flags(const Chunk& chunk) {
  auto* const flags = reinterpret_cast<uint8_t*>(scratch(Scratch::extreme_flags));
  context_.queue().fill(flags, 0, chunk.rows.size() + chunk.columns.size());
  return flags;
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

void Product::multiply_few_rows(const Partial& partial, const Epilogue& epilogue) {
  const Chunk& chunk = partial.held;
  const bool mx = plan_.scaling == Scaling::folded;
  const bool plain_x = plan_.activations.gemm_type == DataType::bfloat16;
  uint8_t* const flags = mx && plain_x && problem_.activation_groups ? cleared_flags(chunk) : nullptr;
  const auto side_of = [](const Lines& lines, const GroupScales& scales, int64_t first_row) {
    const Matrix& values = scales.values;
    return FewRows::Side{lines.data, bytes_of(lines.type, lines.pitch),
                         scales ? values.at(scales.block_of(first_row), 0) : nullptr,
                         bytes_of(values.type(), values.pitch())};
  };
  FewRows job{side_of(lines_of(plan_.activations, operands_.activations, chunk.rows, Scratch::activations, flags),
                      problem_.activation_groups, chunk.rows.begin),
              side_of(lines_of(plan_.weights, operands_.weights, chunk.columns, Scratch::weights, nullptr),
                      problem_.weight_groups, chunk.columns.begin),
              static_cast<uint32_t>(plan_.depth / piece_elements(problem_.weights.type)),
              partial,
              epilogue,
              operands_,
              flags};
  // The few rows then lie in one block.
  if (problem_.activation_groups.format.rows > 1) job.activations.scales_pitch = 0;
  context_.queue().launch(few_rows_job(job, plain_x, mx, context_.capability()));
}

void Product::multiply(const Chunk& chunk, const Matrix& totals) {
  uint8_t* const extreme_rows = plan_.scaling == Scaling::folded ? cleared_flags(chunk) : nullptr;
  uint8_t* const extreme_columns = extreme_rows == nullptr ? nullptr : extreme_rows + chunk.rows.size();
  Gemm gemm{lines_of(plan_.activations, operands_.activations, chunk.rows, Scratch::activations, extreme_rows),
            lines_of(plan_.weights, operands_.weights, chunk.columns, Scratch::weights, extreme_columns),
            plan_.depth,
            totals.data(),
            totals.type(),
            0};
  // A matrix of one row has no pitch.
  gemm.totals_pitch = std::max(totals.pitch(), gemm.weights.rows);
  if (plan_.scaling == Scaling::by_blocks) return multiply_by_blocks(gemm, chunk, totals);
  if (plan_.scaling == Scaling::in_gemm) set_block_scales(gemm, chunk);
  if (plan_.scaling == Scaling::rows_in_gemm) {
    gemm.scales = Gemm::Scales::rows;
    gemm.activation_scales = row_scales(chunk.rows);
    gemm.weight_scales = column_scales().at(0, chunk.columns.begin);
  }
  context_.queue().multiply(gemm);
  if (plan_.scaling == Scaling::folded)
    context_.queue().launch(ExtremeScalesJob{operands_, chunk, extreme_rows, extreme_columns, totals});
}

void Product::set_block_scales(Gemm& gemm, const Chunk& chunk) {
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

  gemm.scales = Gemm::Scales::blocks;
  gemm.activation_scales = of_rows;
  gemm.weight_scales = of_columns;
}

void Product::multiply_by_blocks(const Gemm& whole, const Chunk& chunk, const Matrix& totals) {
  Gemm block = whole;
  block.totals = scratch(Scratch::block_sums);
  block.totals_pitch = whole.weights.rows;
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
