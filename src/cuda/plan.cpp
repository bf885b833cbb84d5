#include "cuda/plan.h"

#include "core/error.h"

namespace qfuse::cuda {
namespace {

using enum DataType;

constexpr int kFirstWithFp8 = 89;

bool has_fp8_product(DataType x, DataType weight, int capability) {
  const auto is_fp8 = [](DataType type) { return type == e4m3 || type == e5m2; };
  return capability >= kFirstWithFp8 && is_fp8(x) && is_fp8(weight) && (x == e4m3 || weight == e4m3);
}

int64_t misalignment_of(const std::byte* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % kLineAlignment);
}

int64_t misalignment_of(const std::byte* codes, const GroupScales& scales) {
  return misalignment_of(codes) + kLineAlignment * misalignment_of(scales.values.data());
}

// As FewRows::Side describes.
bool suits_few_rows(const ProductProblem& problem) {
  const GroupScales& x = problem.activation_groups;
  const DataType scales = problem.weight_groups.format == kMxScales ? e8m0 : float32;
  return (bits_of(problem.weights.type) == 8 || problem.weights.type == e2m1) && problem.k <= INT32_MAX &&
         has_whole_elements(problem.weight_groups.values, scales) && has_whole_elements(x.values, scales) &&
         (x.format.rows == 1 || problem.m <= std::min(x.batch_rows, x.format.rows));
}

void refuse_if(bool asked, std::string_view what) {
  if (asked)
    fail(ErrorCode::unavailable, "the CUDA back end has no kernels for ", what, "; use the CPU, or another scheme");
}

}  // namespace

void expect_kernels_for(const QuantizedMatrix& quantized) {
  refuse_if(quantized.codes.type() == int4, "int4");
  refuse_if(quantized.scales.format.zero_points, "zero points");
  refuse_if(quantized.rotated, "the rotation");
}

void expect_kernels_for(const ProductProblem& problem) {
  refuse_if(problem.weights.type == int4, "int4");
  refuse_if(problem.weight_groups.format.zero_points, "zero points");
  refuse_if(problem.integer_groups() || (problem.weights.type == int8 && problem.weight_groups.format.grouped()),
            "products of int8 in groups");
}

std::optional<Lines> Side::in_place(const Matrix& codes, Range rows, int64_t depth) const {
  const int64_t count = round_up(rows.size(), row_step);
  if (codes.type() != gemm_type || !codes.pitched() || depth > readable_depth || rows.begin + count > readable_rows)
    return std::nullopt;
  const std::byte* const first = codes.at(rows.begin, 0);
  const int64_t pitch = count == 1 ? depth : codes.pitch();
  const bool aligned = misalignment_of(first) == 0 && bytes_of(gemm_type, pitch) % kLineAlignment == 0;
  // Before CUDA 13.2, cuBLASLt may count the bytes between rows in 32 bits.
  if (!aligned || pitch < depth || bytes_of(gemm_type, pitch) > INT32_MAX) return std::nullopt;
  return Lines{first, gemm_type, count, pitch};
}

ProductPlan::ProductPlan(const ProductProblem& problem, int capability, DataType needed)
    : totals_type(problem.integer() ? int32 : float32),
      copies_column_scales(problem.column_scales &&
                           !(is_layer_float(problem.column_scales.type()) && problem.column_scales.dense_rows())),
      depth(padded_depth(problem)),
      activations{problem.m, problem.k, bfloat16, 1,
                  misalignment_of(problem.activations.data(), problem.activation_groups)},
      weights{problem.n, problem.k, bfloat16, kRowStep, misalignment_of(problem.weights.data, problem.weight_groups)} {
  const DataType x = problem.activations.type();
  const DataType weight = problem.weights.type;
  const bool mx = problem.weight_groups.format == kMxScales;
  const bool fp8 = !mx && has_fp8_product(x, weight, capability);
  const bool native = fp8 || problem.integer();
  if (problem.weights.layout == Weights::Layout::packed) {
    weights.readable_rows = round_up(problem.n, kRowStep);
    weights.readable_depth = depth;
  }
  if (problem.weight_groups) scaling = mx ? Scaling::folded : Scaling::by_blocks;

  few_rows = problem.m <= (native ? kFewRows : kFewRowsIfDecoded) && suits_few_rows(problem);
  if (few_rows) {
    // Other activations are decoded beforehand, and only once.
    if (x == weight && (x == int8 || x == e2m1 || (x == e4m3 && capability >= kHopper))) activations.gemm_type = x;
    weights.gemm_type = weight;
    weights.row_step = 1;
    return;
  }
  if (native) std::tie(activations.gemm_type, weights.gemm_type) = std::pair(x, weight);
  if (!fp8 || capability != kHopper) return;
  // A product that has all its scales can be rounded at once, which halves its bytes. A bias would come before them.
  const bool rounds = needed != float32 && !problem.bias;
  if (rounds) totals_type = needed;
  if (problem.weight_groups) {
    scaling = Scaling::in_gemm;
    activations.row_step = kRowStep;
  } else if (rounds) {
    scaling = Scaling::rows_in_gemm;
  }
}

bool ProductPlan::is_aligned_as(const ProductProblem& problem) const {
  return misalignment_of(problem.activations.data(), problem.activation_groups) == activations.misalignment &&
         misalignment_of(problem.weights.data, problem.weight_groups) == weights.misalignment;
}

void ProductPlan::add_scratch(const ProductProblem& problem, const Chunk& chunk, ScratchLayout& layout) const {
  const int64_t rows = round_up(chunk.rows.size(), activations.row_step);
  const int64_t columns = round_up(chunk.columns.size(), weights.row_step);
  if (!activations.in_place(problem.activations, chunk.rows, depth))
    layout.need(Scratch::activations, bytes_of(activations.gemm_type, rows * depth));
  if (!weights.in_place(weight_codes(problem), chunk.columns, depth))
    layout.need(Scratch::weights, bytes_of(weights.gemm_type, columns * depth));
  const auto need_floats = [&](Scratch part, int64_t count) { layout.need(part, bytes_of(float32, count)); };
  layout.need(Scratch::totals, bytes_of(totals_type, rows * round_up(columns, kRowStep)));
  if (copies_column_scales || scaling == Scaling::rows_in_gemm)
    need_floats(Scratch::weight_scales, round_up(problem.n, kRowStep));
  if (scaling == Scaling::rows_in_gemm) need_floats(Scratch::activation_scales, rows);
  if (scaling == Scaling::folded) layout.need(Scratch::extreme_flags, rows + columns);
  if (scaling == Scaling::by_blocks && !few_rows) need_floats(Scratch::block_sums, rows * columns);
  if (scaling == Scaling::in_gemm) {
    const int64_t blocks = ceil_div(problem.k, kBlockSide);
    need_floats(Scratch::activation_scales, rows * blocks);
    need_floats(Scratch::weight_scales, ceil_div(columns, kBlockSide) * round_up(blocks, kBlockScalesStep));
  }
}

View nz_view(const std::byte* data, DataType type, formats::Nz nz) {
  constexpr int64_t kWidth = formats::Nz::kStripWidth;
  return {data, type, {nz.rows, nz.strips(), kWidth}, {kWidth, nz.strip_bytes(), 1}};
}

Matrix weight_codes(const ProductProblem& problem) {
  const auto& [data, type, layout, transposed, stride, read_once] = problem.weights;
  if (layout != Weights::Layout::nz)
    return {View(data, type, {problem.n, problem.k}, transposed ? Dims{stride, 1} : Dims{1, stride}), 1};
  if (transposed) return {nz_view(data, type, {problem.n, problem.k}), 2};
  return {swapped(swapped(nz_view(data, type, {problem.k, problem.n}), 0, 1), 1, 2), 1};
}

}  // namespace qfuse::cuda
