#include "cann/aclnn/matmul_rules.h"

#include "cann/aclnn/group_scale_rules.h"
#include "cann/chip_profiles.h"
#include "cann/data_types.h"

namespace qfuse::cann {
namespace {

using enum DataType;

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
  product.column_scales =
      x2_scale.shape().back() == product.n ? x2_scale.matrix(1) : Matrix(broadcast(x2_scale.view(), product.n), 1);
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
