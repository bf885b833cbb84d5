#include "cuda/plan.h"

namespace qfuse::cuda {
namespace {

using enum DataType;

constexpr int kFirstWithFp8 = 89;
constexpr int kHopper = 90;

bool has_fp8_product(DataType x, DataType weight, int capability) {
  const auto is_fp8 = [](DataType type) { return type == e4m3 || type == e5m2; };
  return capability >= kFirstWithFp8 && is_fp8(x) && is_fp8(weight) && (x == e4m3 || weight == e4m3);
}

}  // namespace

std::optional<Lines> Side::in_place(Range rows, int64_t depth) const {
  const Matrix& codes = operand.codes;
  const int64_t count = round_up(rows.size(), row_step);
  if (codes.type() != gemm_type || !codes.pitched() || depth > readable_depth || rows.begin + count > readable_rows)
    return std::nullopt;
  const std::byte* const first = codes.at(rows.begin, 0);
  const int64_t pitch = count == 1 ? depth : codes.pitch();
  const bool aligned =
      reinterpret_cast<uintptr_t>(first) % kLineAlignment == 0 && bytes_of(gemm_type, pitch) % kLineAlignment == 0;
  // Before CUDA 13.2, cuBLASLt may count the bytes between rows in 32 bits.
  if (!aligned || pitch < depth || bytes_of(gemm_type, pitch) > INT32_MAX) return std::nullopt;
  return Lines{first, gemm_type, count, pitch};
}

ProductPlan::ProductPlan(const ProductProblem& problem, int capability)
    : scaling(Scaling::none),
      depth(round_up(problem.k, kDepthStep)),
      activations{{problem.activations, problem.activation_groups}, problem.m, problem.k, bfloat16, 1},
      weights{{weight_codes(problem), problem.weight_groups}, problem.n, problem.k, bfloat16, kRowStep} {
  const bool mx = problem.weight_groups.format == kMxScales;
  const bool fp8 = !mx && has_fp8_product(problem.activations.type(), problem.weights.type, capability);
  if (fp8 || problem.integer()) {
    activations.gemm_type = problem.activations.type();
    weights.gemm_type = problem.weights.type;
  }
  if (problem.weight_groups)
    scaling = mx ? Scaling::folded : fp8 && capability == kHopper ? Scaling::in_gemm : Scaling::by_blocks;
  if (scaling == Scaling::in_gemm) activations.row_step = kRowStep;
  if (problem.weights.layout == Weights::Layout::packed) {
    weights.readable_rows = round_up(problem.n, kRowStep);
    weights.readable_depth = depth;
  }
}

ChunkPlan plan_chunks(int64_t rows, int64_t columns, int64_t most_pieces) {
  return {rows, columns, std::min(most_pieces, kMostRows * ceil_div(columns, kPieceColumns))};
}

View nz_view(const std::byte* data, DataType type, formats::Nz nz) {
  constexpr int64_t kWidth = formats::Nz::kStripWidth;
  return {data, type, {nz.rows, nz.strips(), kWidth}, {kWidth, nz.strip_bytes(), 1}};
}

Matrix weight_codes(const ProductProblem& problem) {
  const auto& [data, type, layout, transposed, stride] = problem.weights;
  if (layout != Weights::Layout::nz)
    return {View(data, type, {problem.n, problem.k}, transposed ? Dims{stride, 1} : Dims{1, stride}), 1};
  if (transposed) return {nz_view(data, type, {problem.n, problem.k}), 2};
  return {swapped(swapped(nz_view(data, type, {problem.k, problem.n}), 0, 1), 1, 2), 1};
}

}  // namespace qfuse::cuda
