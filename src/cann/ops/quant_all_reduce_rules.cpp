#include "cann/ops/quant_all_reduce_rules.h"

#include "cann/aclnn/argument.h"
#include "cann/chip_profiles.h"
#include "cann/data_types.h"
#include "cann/ops/matmul_operands.h"
#include "formats/nz.h"

namespace qfuse::cann {
namespace {

using enum DataType;

// ---- x1 and x2, whose rules every mode shares.

struct Operands {
  Operands(const Tensor& activations, const Tensor& weights, bool int8_only);

  [[nodiscard]] Weights weights() const {
    return {bytes_at(x2.view()), x2.type(), x2.nz() ? Weights::Layout::nz : Weights::Layout::lines, transposed,
            transposed ? k : n};
  }

  Argument x1;
  Argument x2;
  int64_t m;
  int64_t k;
  int64_t n;
  int64_t batch_rows;
  // Where k or n is 1 both may hold. Then the memory is the same either way, and the scale shapes of both are allowed.
  bool plain;
  bool transposed;
};

constexpr int64_t kMostRows = INT32_MAX;
constexpr int64_t kMaxDepth = UINT16_MAX;
constexpr int64_t kMostPlainColumns = UINT16_MAX;

Argument checked_activations(const Tensor& tensor, bool int8_only) {
  const Argument x1 = int8_only ? Argument(tensor, "x1", {int8}, " before V4")
                                : Argument(tensor, "x1", {int8, e4m3, e5m2, hifloat8, e2m1});
  x1.expect_rank(2, 3);
  x1.expect_not_empty();
  if (!is_contiguous(x1.view())) {
    refuse("x1 has strides ", x1.view().strides, ", but must be contiguous, with ", row_major_strides(x1.shape()));
  }
  return x1;
}

Argument checked_weights(const Tensor& tensor, const Argument& x1) {
  const bool mixes = x1.type() == e4m3 || x1.type() == e5m2;
  const Argument x2(tensor, "x2", {mixes ? e4m3 : x1.type(), mixes ? e5m2 : x1.type()}, " to go with x1", Use::weight);
  x2.expect_rank(2, 2);
  x2.expect_not_empty();
  x2.expect_shape({{x1.shape().back(), x2.shape()[1]}}, ", as its first size is x1's last");
  return x2;
}

// NZ memory differs between the two layouts even where k or n is 1, so exactly one must remain.
void settle_nz_layout(Operands& operands) {
  auto& [x1, x2, m, k, n, batch_rows, plain, transposed] = operands;
  require(x2.type() != e2m1, "x2 has format FRACTAL_NZ, but with type FLOAT4_E2M1 must have ND");
  const Dims if_plain = formats::Nz{k, n}.storage_shape();
  const Dims if_transposed = formats::Nz{n, k}.storage_shape();
  const Shapes allowed{plain ? if_plain : if_transposed, transposed ? if_transposed : if_plain};
  plain = plain && std::ranges::equal(x2.storage_shape(), if_plain);
  transposed = transposed && std::ranges::equal(x2.storage_shape(), if_transposed);
  if (!plain && !transposed) {
    refuse("x2 has storage shape (", listed(x2.storage_shape(), ", "), "), but in NZ format must have ",
           listed_once(allowed));
  }
  if (plain && transposed && k * n > 1) {
    transposed = x2.view().strides == Dims{1, k};
    plain = !transposed;
  }
}

Operands::Operands(const Tensor& activations, const Tensor& weights, bool int8_only)
    : x1(checked_activations(activations, int8_only)),
      x2(checked_weights(weights, x1)),
      m(product_of(without_last(x1.shape()))),
      k(x1.shape().back()),
      n(x2.shape()[1]),
      batch_rows(x1.shape()[x1.rank() - 2]),
      plain(has_strides(x2.view(), {n, 1})),
      transposed(has_strides(x2.view(), {1, k})) {
  require(m <= kMostRows, "x1 has ", m, " rows, but may have at most ", kMostRows);
  require(k <= kMaxDepth, "x1 and x2 have k = ", k, ", but it may be at most ", kMaxDepth);
  require(plain || transposed, "x2 has strides ", x2.view().strides, ", but must be plain, with (", n,
          ", 1), or transposed, with (1, ", k, ")");
  if (x2.nz()) settle_nz_layout(*this);
  require(transposed || n <= kMostPlainColumns, "x2 has n = ", n, ", but unless it is transposed that may be at most ",
          kMostPlainColumns);
}

// ---- Scales that change along k: block mode's and MX mode's.

// A transposed x2's scales lie as `stored`, contiguous. They are described as that, or with the first two axes
// exchanged.
View transposed_scales(const Argument& x2_scale, const Dims& stored) {
  const View as_stored{x2_scale.view().data, x2_scale.type(), stored};
  const View exchanged = swapped(as_stored, 0, 1);
  const auto describes = [&](const View& form) {
    return x2_scale.shape() == form.shape && has_strides(x2_scale.view(), form.strides);
  };
  require(describes(as_stored) || describes(exchanged), "x2Scale has shape ", x2_scale.shape(), " and strides ",
          x2_scale.view().strides, ", but beside a transposed x2 must be a contiguous ", stored, ", or ",
          exchanged.shape, " with strides ", exchanged.strides);
  return as_stored;
}

View plain_scales(const Argument& x2_scale, const Dims& stored) {
  require(x2_scale.shape() == stored && is_contiguous(x2_scale.view()), "x2Scale has shape ", x2_scale.shape(),
          " and strides ", x2_scale.view().strides, ", but beside a plain x2 must be a contiguous ", stored);
  return swapped(x2_scale.view(), 0, 1);
}

void check_block_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale,
                        int64_t group_size, ProductProblem& product) {
  const int64_t k_blocks = ceil_div(operands.k, kBlockSide);
  const int64_t n_blocks = ceil_div(operands.n, kBlockSide);
  const int64_t row_blocks = ceil_div(operands.batch_rows, kBlockSide);
  Dims of_activations = first_of(operands.x1.shape(), operands.x1.rank() - 2);
  of_activations.push_back(row_blocks);
  of_activations.push_back(k_blocks);
  x1_scale.expect_shape({of_activations}, " in block mode, or one dimension in token mode");
  const View of_weights = operands.transposed ? transposed_scales(x2_scale, {n_blocks, k_blocks})
                                              : plain_scales(x2_scale, {k_blocks, n_blocks});
  check_group_size(group_size, "block",
                   {{{"K", kBlockSide, operands.k, k_blocks},
                     {"N", kBlockSide, operands.n, n_blocks},
                     {"M", kBlockSide, operands.batch_rows, row_blocks}}});
  product.activation_groups = {x1_scale.matrix(1), {x1_scale.type(), kBlockSide, kBlockSide}, operands.batch_rows};
  product.weight_groups = {Matrix(of_weights, 1), {x2_scale.type(), kBlockSide, kBlockSide}, operands.n};
}

void check_mx_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale, int64_t group_size,
                     ProductProblem& product) {
  const int64_t k = operands.k;
  require(operands.transposed, "x2 has strides ", operands.x2.view().strides,
          ", but in MX mode must be transposed, with (1, ", k, ")");
  require(operands.x1.type() != DataType::e2m1 || (k % 2 == 0 && ceil_div(k, kMxDepth) % 2 == 0),
          "x1 and x2 have k = ", k, ", but for FP4 both k and its number of 32-element groups must be even");
  const int64_t pairs = ceil_div(k, 2 * kMxDepth);
  const Dims shared_by_batches{operands.batch_rows, pairs, 2};
  x1_scale.expect_shape({{operands.m, pairs, 2}, shared_by_batches}, " in MX mode");
  const bool shared = x1_scale.shape() == shared_by_batches;
  if (!shared && !chip_profile().mx_scales_per_batch) {
    chip_profile().refuse("x1Scale has shape ", x1_scale.shape(), ", but must have ", shared_by_batches);
  }
  const View of_activations = repeated(x1_scale.view(), 0, shared ? operands.m / operands.batch_rows : 1);
  const View of_weights = transposed_scales(x2_scale, {operands.n, pairs, 2});
  check_group_size(
      group_size, "MX",
      {{{"K", kMxDepth, k, 2 * pairs}, {"N", 1, operands.n, operands.n}, {"M", 1, operands.m, operands.m}}});
  product.activation_groups = {Matrix(of_activations, 2), kMxScales};
  product.weight_groups = {Matrix(of_weights, 2), kMxScales};
}

// ---- The mode, and the other tensors.

// What one scale covers.
enum class Granularity { channel, token, block, mx };

Granularity granularity_of(const MatmulTensors& tensors, DataType elements) {
  const auto is_e8m0 = [](const Tensor& scale) { return scale && scale.layout->type == ACL_FLOAT8_E8M0; };
  const bool has_mx_form = elements == e4m3 || elements == e5m2;
  if (elements == e2m1 || (has_mx_form && (is_e8m0(tensors.x1_scale) || is_e8m0(tensors.x2_scale))))
    return Granularity::mx;
  if (!tensors.x1_scale) return Granularity::channel;
  return elements == int8 || tensors.x1_scale.layout->shape.size() < 2 ? Granularity::token : Granularity::block;
}

Argument checked_x2_scale(const Tensor& tensor, Granularity granularity, bool integer) {
  if (granularity == Granularity::mx) return {tensor, "x2Scale", {e8m0}, " in MX mode"};
  if (granularity == Granularity::channel) {
    return integer ? Argument(tensor, "x2Scale", {int64, uint64, bfloat16}, " for int8 without x1Scale")
                   : Argument(tensor, "x2Scale", {int64, uint64}, " for float8 without x1Scale");
  }
  return integer ? Argument(tensor, "x2Scale", {float32, bfloat16}, " for int8 with x1Scale")
                 : Argument(tensor, "x2Scale", {float32}, " for float8 with x1Scale");
}

void check_scales(const MatmulTensors& tensors, const Operands& operands, Granularity granularity, int64_t group_size,
                  ProductProblem& product) {
  const bool mx = granularity == Granularity::mx;
  require(!mx || tensors.x1_scale, "x1Scale is null, but MX mode needs it");
  const Argument x1_scale(tensors.x1_scale, "x1Scale", {mx ? e8m0 : float32}, mx ? " in MX mode" : " outside MX mode");
  const Argument x2_scale = checked_x2_scale(tensors.x2_scale, granularity, product.integer());
  if (mx || granularity == Granularity::block) {
    (mx ? check_mx_scales : check_block_scales)(operands, x1_scale, x2_scale, group_size, product);
    return;
  }
  require(group_size == 0, "groupSize is ", group_size, ", but must be 0 outside block and MX modes");
  x1_scale.expect_shape({{product.m}}, ", one for each row of x1");
  x2_scale.expect_shape({{1}, {product.n}, {1, product.n}});
  product.row_scales = x1_scale.matrix(0);
  product.column_scales = Matrix(as_row_of(x2_scale, product.n), 1);
}

ProductProblem check_product(const MatmulTensors& tensors, const Operands& operands, Granularity granularity,
                             int64_t group_size) {
  ProductProblem product;
  product.m = operands.m;
  product.k = operands.k;
  product.n = operands.n;
  product.activations = operands.x1.matrix(1);
  product.weights = operands.weights();
  check_scales(tensors, operands, granularity, group_size, product);

  if (granularity == Granularity::block) expect_absent(tensors.bias, "bias", " in block mode");
  const Argument bias(tensors.bias, "bias", {product.integer() ? int32 : float32}, " to go with x1");
  bias.expect_shape({{product.n}});
  product.bias = bias.matrix(1);
  return product;
}

ExchangeKind checked_kind(const MatmulTensors& tensors, DataType elements, Granularity granularity, int64_t mode) {
  if (elements != int8) {
    expect_absent(tensors.comm_scale1, "commQuantScale1", " unless x1 is INT8");
    expect_absent(tensors.comm_scale2, "commQuantScale2", " unless x1 is INT8");
  }
  require(!tensors.comm_scale1 == !tensors.comm_scale2,
          "only one of commQuantScale1 and commQuantScale2 is given, but the int8 exchange needs both");
  require(mode == 0 || mode == 1, "commQuantMode is ", mode, ", but must be 0 or 1");
  if (mode == 0) return tensors.comm_scale1 ? ExchangeKind::int8 : ExchangeKind::plain;
  require(granularity == Granularity::token && (elements == e4m3 || elements == e5m2),
          "commQuantMode is 1, but must be 0 unless x1 is FLOAT8_E4M3FN or FLOAT8_E5M2 with a scale for each token");
  return elements == e4m3 ? ExchangeKind::e4m3 : ExchangeKind::e5m2;
}

// All that follows the product.
void check_sum(const MatmulTensors& tensors, const Operands& operands, ExchangeKind kind, int ranks,
               MatmulProblem& problem) {
  const Argument output = operands.x1.type() == int8
                              ? Argument(tensors.output, "output", {float16, bfloat16}, " for int8", Use::output)
                              : Argument(tensors.output, "output", {float16, bfloat16, float32}, "", Use::output);
  const Dims shape = with_last(operands.x1.shape(), operands.n);
  output.expect_shape({shape}, ", x1's with n last");

  constexpr std::string_view kAsOutput = ", as output has";
  const Argument x3(tensors.x3, "x3", {output.type()}, kAsOutput);
  const Argument scale1(tensors.comm_scale1, "commQuantScale1", {output.type()}, kAsOutput);
  const Argument scale2(tensors.comm_scale2, "commQuantScale2", {output.type()}, kAsOutput);
  x3.expect_shape({shape}, kAsOutput);
  scale1.expect_shape({{operands.n}, {1, operands.n}});
  scale2.expect_shape({scale1.shape()}, ", as commQuantScale1 has");
  problem.addend = x3.matrix(1);
  problem.epilogue.output = output.matrix(1);
  if (!needs_exchange(kind, ranks)) return;
  problem.exchange = {.rows = operands.m,
                      .columns = operands.n,
                      .type = output.type(),
                      .kind = kind,
                      .partial_scales = scale1.matrix(1),
                      .sum_scales = scale2.matrix(1)};
}

void check_against_chip(const MatmulProblem& problem) {
  const ChipProfile& chip = chip_profile();
  const ProductProblem& product = problem.product;
  const auto expect_type = [&](std::string_view what, DataType type, std::span<const DataType> allowed) {
    if (std::ranges::find(allowed, type) == allowed.end())
      chip.refuse(what, " has type ", name_of(type), ", but must have ", names_of(allowed));
  };
  expect_type("x1", product.activations.type(), chip.element_types);
  if (product.weights.layout == Weights::Layout::nz)
    expect_type("x2, in NZ format,", product.weights.type, chip.nz_types);
  for (const Int8ScaleRule& rule : chip.int8_scales) {
    if (product.integer() && rule.output == problem.epilogue.output.type() &&
        rule.per_token == static_cast<bool>(product.row_scales)) {
      expect_type("x2Scale, for this output type,", product.column_scales.type(), rule.scales);
    }
  }
}

}  // namespace

MatmulProblem check_matmul(const MatmulTensors& tensors, const MatmulOptions& options, int ranks) {
  const Operands operands(tensors.x1, tensors.x2, options.int8_only);
  const Granularity granularity = granularity_of(tensors, operands.x1.type());
  MatmulProblem problem{check_product(tensors, operands, granularity, options.group_size)};
  check_sum(tensors, operands, checked_kind(tensors, operands.x1.type(), granularity, options.comm_quant_mode), ranks,
            problem);
  check_against_chip(problem);
  return problem;
}

}  // namespace qfuse::cann
