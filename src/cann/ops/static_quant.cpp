// The quantizers that are given their scales: Quantize divides by them, and AscendQuant multiplies.
#include "aclnnop/aclnn_ascend_quant.h"
#include "aclnnop/aclnn_ascend_quant_v3.h"
#include "aclnnop/aclnn_quantize.h"
#include "cann/ops/code_rules.h"

namespace qfuse::cann {
namespace {

using enum DataType;

// The scales and offsets have one element, or one for each index along `axis`. If that is not x's last, the axes after
// it make a row.
RowsProblem quantizing_along(const Argument& x, int axis, const Argument& scales, const Argument& offsets,
                             const Argument& codes, StaticScales fixed) {
  codes.expect_shape({x.shape()}, ", as x has");
  const bool single = scales.elements() == 1;
  const bool by_column = !single && axis == x.rank() - 1;
  const int column_axes = single || by_column ? 1 : x.rank() - 1 - axis;
  const int64_t count = by_column ? 0 : scales.elements();
  fixed.scales = {scales.matrix(scales.rank()), count};
  fixed.offsets = {offsets.matrix(offsets.rank()), count};
  RowsProblem problem{.rows = product_of(first_of(x.shape(), x.rank() - column_axes)),
                      .width = product_of(last_of(x.shape(), column_axes)),
                      .input = x.matrix(column_axes)};
  problem.outputs.emplace_back() = {.values = codes.matrix(column_axes), .fixed = fixed};
  return problem;
}

auto quantize_rules(int64_t dst_type, int64_t given_axis) {
  return [=](const Given& given) {
    const Argument x = given("x", kLayerFloats);
    x.expect_rank(1, kMaxRank);
    const Argument scales =
        given("scales", x.type() == float32 ? kLayerFloats : TypeSet{x.type(), float32}, " to go with x");
    const Argument zero_points = given("zeroPoints", {int32, int8, uint8, float32, bfloat16});
    const int axis = scales.elements() == 1 ? 0 : checked_axis("axis", given_axis, x);
    scales.expect_shape({{1}, {x.shape()[axis]}}, ", x's size along axis");
    zero_points.expect_shape({scales.shape()}, ", as scales has");
    require_on(Chip::ascend910b, !zero_points || zero_points.type() != float32, "zeroPoints may not have type FLOAT");
    const Argument codes = given("out", type_named_by("dtype", dst_type, kByteCodes | uint8 | int32), kAsAsked);
    if (kFloat8Types.contains(codes.type())) expect_on_chip(codes);
    return quantizing_along(x, axis, scales, zero_points, codes, {});
  };
}

struct AscendQuantOptions {
  bool squared;
  std::string round_mode;
  int64_t dst_type;
  std::optional<int64_t> axis{};  // only V3 has one, and float8
};

CodeRounding ascend_rounding(const AscendQuantOptions& options, DataType codes) {
  using enum CodeRounding;
  if (codes == hifloat8 && options.round_mode == "hybrid") unsupported("roundMode is \"hybrid\"");
  if (codes != int8) choice_of("roundMode", options.round_mode, {"round"}, " for float8");
  return std::array{nearest, ceil, trunc, floor}.at(
      choice_of("roundMode", options.round_mode, {"round", "ceil", "trunc", "floor"}));
}

auto ascend_quant_rules(const AscendQuantOptions& options) {
  return [options](const Given& given) {
    if (given.tensor("x").layout->format == ACL_FORMAT_FRACTAL_NZ) unsupported("x has format FRACTAL_NZ");
    const Argument x = given("x", kLayerFloats);
    x.expect_rank(1, kMaxRank);
    const int axis = checked_axis("axis", options.axis.value_or(-1), x);
    require(axis >= x.rank() - 2, "axis is ", axis, ", but must be one of x's last two");
    require_on(Chip::ascend950, axis == x.rank() - 1, "axis is ", axis, ", but must be x's last");
    const Argument scale = given("scale", x.type() == float32 ? kLayerFloats : TypeSet(x.type()), " to go with x");
    const Argument offset = given("offset", scale.type(), ", as scale has");
    Dims ones = x.shape();
    for (int each = 0; each < ones.size(); ++each) ones[each] = 1;
    Dims along = ones;
    along[axis] = x.shape()[axis];
    scale.expect_shape({{1}, {along[axis]}, ones, along}, ", x's size along axis");
    offset.expect_shape({scale.shape()}, ", as scale has");

    const Argument codes = checked_codes(given, "y", options.dst_type);
    require(options.axis || codes.type() == int8, "dstType is ", options.dst_type, ", but must be 2 (INT8) before V3");
    RowsProblem problem =
        quantizing_along(x, axis, scale, offset, codes, {.divide = false, .squared = options.squared});
    problem.outputs[0].rounding = ascend_rounding(options, codes.type());
    return problem;
  };
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnQuantizeGetWorkspaceSize(const aclTensor* x, const aclTensor* scales, const aclTensor* zeroPoints,
                                          aclDataType dtype, int32_t axis, aclTensor* out, uint64_t* workspaceSize,
                                          aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), required(scales, "scales"), optional(zeroPoints, "zeroPoints"), as_output(out, "out")},
              quantize_rules(dtype, axis));
  });
}
QFUSE_SECOND_PHASE(aclnnQuantize)

aclnnStatus aclnnAscendQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* scale, const aclTensor* offset,
                                             bool sqrtMode, const char* roundMode, int32_t dstType, const aclTensor* y,
                                             uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), required(scale, "scale"), optional(offset, "offset"), as_output(y, "y")},
              ascend_quant_rules({sqrtMode, not_null(roundMode, "roundMode"), dstType}));
  });
}
QFUSE_SECOND_PHASE(aclnnAscendQuant)

aclnnStatus aclnnAscendQuantV3GetWorkspaceSize(const aclTensor* x, const aclTensor* scale, const aclTensor* offset,
                                               bool sqrtMode, const char* roundMode, int32_t dstType, int32_t axis,
                                               const aclTensor* y, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), required(scale, "scale"), optional(offset, "offset"), as_output(y, "y")},
              ascend_quant_rules({sqrtMode, not_null(roundMode, "roundMode"), dstType, axis}));
  });
}
QFUSE_SECOND_PHASE(aclnnAscendQuantV3)
