#include "cann/ops/batched_matmul.h"

#include <cstring>

#include "formats/packed_scale.h"

namespace qfuse::cann {
namespace {

using enum DataType;

// Reads the scales, so it is for the run only.
BatchedMatmul with_scales_packed_in(uint64_t& word, BatchedMatmul matmul) {
  const auto value_of = [](const Batched& scale) {
    float value = 1;
    if (scale.view.data != nullptr) std::memcpy(&value, scale.view.data, sizeof value);
    return value;
  };
  using formats::PackedScale;
  word = PackedScale::encode(value_of(matmul.x2_scale) * value_of(matmul.x1_scale), 0, PackedScale::Rounding::truncate);
  matmul.x1_scale = {};
  matmul.x2_scale.view = broadcast(View(&word, uint64, {1}), matmul.n);
  return matmul;
}

// Where all batches have the same weights and bias, they are the rows of one product.
bool folds(const BatchedMatmul& matmul) {
  return product_of(matmul.x2.batch_shape()) == 1 && product_of(matmul.bias.batch_shape()) == 1;
}

LocalMatmulProblem problem_of_batch(const BatchedMatmul& matmul, int64_t index) {
  const bool all = folds(matmul);
  const auto of_batch = [&](const Batched& tensor) { return tensor.at(matmul.batches, index); };
  const auto of_rows = [&](const Batched& tensor) { return all ? tensor.view : of_batch(tensor); };
  const auto& [x1_scale, x2_scale, bias] = std::tie(matmul.x1_scale, matmul.x2_scale, matmul.bias);
  LocalMatmulProblem result;
  ProductProblem& product = result.product;
  product.m = all ? matmul.m * product_of(matmul.batches) : matmul.m;
  product.k = matmul.k;
  product.n = matmul.n;
  product.activations = Matrix(of_rows(matmul.x1), 1);
  product.weights = matmul.weights;
  product.weights.data = bytes_at(of_batch(matmul.x2));
  if (matmul.x2_format.grouped()) {
    product.activation_groups = {Matrix(of_rows(x1_scale), x1_scale.inner_rank - 1), matmul.x1_format, matmul.m};
    product.weight_groups = {Matrix(of_batch(x2_scale), x2_scale.inner_rank - 1), matmul.x2_format, matmul.n};
  } else {
    if (x1_scale.view.data != nullptr) product.row_scales = Matrix(repeated(x1_scale.view, 0, product.m / matmul.m), 0);
    product.column_scales = Matrix(x2_scale.view, 1);
  }
  if (bias.view.data != nullptr)
    (matmul.bias_before_scales ? product.bias : result.bias) = Matrix(of_batch(bias), bias.inner_rank);
  if (matmul.offsets.data != nullptr) result.offsets = Matrix(matmul.offsets, 1);
  result.output = Matrix(of_rows(matmul.out), 1);
  return result;
}

[[gnu::noinline]] void run_batches(backend::Engine& engine, const BatchedMatmul& matmul) {
  const int64_t products = folds(matmul) ? 1 : product_of(matmul.batches);
  for (int64_t index = 0; index < products; ++index) engine.run(problem_of_batch(matmul, index));
}

// So many columns of FP4 weights are converted at a time, which bounds the workspace.
int64_t converted_columns(const BatchedMatmul& matmul) {
  return std::min(matmul.n, std::max<int64_t>(4 * kMiB / matmul.k, 1));
}

View some_of_last_axis(View view, Range indices) {
  view.data = bytes_at(view) + bytes_of(view.type, indices.begin * view.strides.back());
  view.shape.back() = indices.size();
  return view;
}

// By way of the scales' type, as the chip does it.
[[gnu::noinline]] void convert_to_e4m3(backend::Engine& engine, const View& fp4, const Matrix& scales,
                                       std::byte* halves, std::byte* codes) {
  static constexpr float kOne = 1;
  const int64_t k = fp4.shape[0];
  const int64_t count = fp4.shape[1];
  const Matrix values = Matrix::of_rows(halves, scales.type(), k);
  engine.run(
      DequantizeProblem{{count, k, values, {Matrix(swapped(fp4, 0, 1), 1), {scales, {scales.type(), 1, kMxDepth}}}}});
  RowsProblem rounding{.rows = count, .width = k, .input = values};
  RowOutput& output = rounding.outputs.emplace_back();
  output.values = Matrix::of_rows(codes, e4m3, k);
  output.fixed.emplace().scales = {Matrix::of_rows(&kOne, float32, 0), 1};
  engine.run(rounding);
}

[[gnu::noinline]] void run_converted(backend::Engine& engine, const BatchedMatmul& whole, const View& scales,
                                     std::byte* workspace) {
  const int64_t most = converted_columns(whole);
  BatchedMatmul part = whole;
  part.weights = {workspace, e4m3, Weights::Layout::lines, true, whole.k};
  part.x2.view.data = workspace;
  for (int64_t index = 0; index * most < whole.n; ++index) {
    const Range columns = Range{0, whole.n}.slice(index, most);
    convert_to_e4m3(engine, some_of_last_axis(whole.x2.view, columns), Matrix(scales, 1).from_row(columns.begin),
                    workspace + most * whole.k, workspace);
    part.n = columns.size();
    part.x2_scale.view = some_of_last_axis(whole.x2_scale.view, columns);
    part.out.view = some_of_last_axis(whole.out.view, columns);
    run_batches(engine, part);
  }
}

}  // namespace

View Batched::at(const Dims& batches, int64_t index) const {
  int64_t offset = 0;
  for (int own = view.rank() - inner_rank, axis = batches.size(); own-- > 0; index /= batches[axis]) {
    --axis;
    if (view.shape[own] > 1) offset += index % batches[axis] * view.strides[own];
  }
  View one = view;
  one.data = bytes_at(view) + bytes_of(view.type, offset);
  one.shape = last_of(view.shape, inner_rank);
  one.strides = last_of(view.strides, inner_rank);
  return one;
}

// A code and a 16-bit value for each weight.
int64_t BatchedMatmul::workspace_bytes() const { return fp4_scales ? 3 * converted_columns(*this) * k : 0; }

void BatchedMatmul::run(backend::Engine& engine, std::byte* workspace) const {
  if (product_of(out.view.shape) == 0) return;
  if (fp4_scales) return run_converted(engine, *this, *fp4_scales, workspace);
  uint64_t word = 0;
  packs_scales ? run_batches(engine, with_scales_packed_in(word, *this)) : run_batches(engine, *this);
}

}  // namespace qfuse::cann
