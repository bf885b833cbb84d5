// SwiGLU, alone or between a dequantizer and a quantizer.
#include "aclnnop/aclnn_dequant_swiglu_quant.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "cann/ops/code_rules.h"

namespace qfuse::cann {
namespace {

using enum DataType;

Dims halved_shape(const Argument& x, int axis) {
  require(x.shape()[axis] % 2 == 0, "x has shape ", x.shape(), ", but its size along axis ", axis, " must be even");
  Dims shape = x.shape();
  shape[axis] /= 2;
  return shape;
}

// The first or the second half along an axis, with that axis and those after it as the columns.
Matrix half_of(const Argument& argument, int axis, int which) {
  if (!argument || argument.elements() == 0) return argument.matrix(argument.rank() - axis);
  View view = argument.view();
  view.shape[axis] /= 2;
  view.data = bytes_at(view) + bytes_of(view.type, which * view.shape[axis] * view.strides[axis]);
  return {view, view.rank() - axis};
}

RowsProblem gating(const Argument& x, int axis, int gate_half, RowGate gate) {
  gate.up = half_of(x, axis, 1 - gate_half);
  return {.rows = product_of(first_of(x.shape(), axis)),
          .width = product_of(last_of(x.shape(), x.rank() - axis)) / 2,
          .input = half_of(x, axis, gate_half),
          .gate = gate};
}

auto swiglu_rules(int64_t dim) {
  return [dim](const Given& given) {
    const Argument x = given("x", kLayerFloats);
    x.expect_rank(1, kMaxRank);
    const int axis = checked_axis("dim", dim, x);
    const Argument out = given("out", x.type(), ", as x has");
    out.expect_shape({halved_shape(x, axis)}, ", x's with half its size along dim");
    RowsProblem problem = gating(x, axis, 0, {});
    problem.outputs.emplace_back().values = out.matrix(x.rank() - axis);
    return problem;
  };
}

RowGate check_dequantizer(const Given& given, const Argument& x, int gate_half) {
  if (x.type() != int32) {
    for (const std::string_view name : {"weightScale", "activationScale", "bias"})
      given.expect_absent(name, " unless x is INT32");
    return {};
  }
  require(given.has("weightScale"), "weightScale is null, but an x of type INT32 needs it");
  const int64_t width = x.shape().back();
  const Argument row_scales = given("activationScale", float32);
  row_scales.expect_shape({without_last(x.shape()), with_last(x.shape(), 1)}, ", one for each row of x");
  const auto halves = [&](const Argument& argument) {
    argument.expect_shape({{width}, {1, width}}, ", one for each column of x");
    const int axis = argument.rank() - 1;
    return std::array{half_of(argument, axis, gate_half), half_of(argument, axis, 1 - gate_half)};
  };
  return {.column_scales = halves(given("weightScale", float32)),
          .biases = halves(given("bias", kLayerFloats | int32)),
          .row_scales = row_scales.matrix(0)};
}

auto dequant_swiglu_quant_rules(bool activate_left, const std::string& mode) {
  return [=](const Given& given) {
    constexpr int64_t kMostColumnsOn950 = 5120;
    const bool dynamic = choice_of("quantMode", mode, {"static", "dynamic"}) == 1;
    if (given.has("groupIndex")) unsupported("groupIndex is given, for experts' groups");
    const Argument x = given("x", kHalfFloats | int32);
    x.expect_rank(2, kMaxRank);
    const int axis = x.rank() - 1;
    const Argument codes = given("yOut", int8);
    codes.expect_shape({halved_shape(x, axis)}, ", x's with half its last size");
    const int gate_half = activate_left ? 0 : 1;
    RowsProblem problem = gating(x, axis, gate_half, check_dequantizer(given, x, gate_half));
    require_on(Chip::ascend950, dynamic, "quantMode is \"static\", but must be \"dynamic\"");
    require_on(Chip::ascend950, problem.width <= kMostColumnsOn950, "yOut has ", problem.width,
               " columns, but may have at most ", kMostColumnsOn950);

    const Argument scales = given("quantScale", float32);
    const Argument offsets = given("quantOffset", float32);
    const Argument found = given("scaleOut", float32);
    RowOutput& output = problem.outputs.emplace_back();
    output.values = codes.matrix(1);
    if (dynamic) {
      // The vendor's dynamic mode adds no offset, whether or not one is given.
      require_on(Chip::ascend950, !offsets, "quantOffset is given, but must be null");
      scales.expect_shape({{problem.width}, {1, problem.width}}, " in dynamic mode");
      found.expect_shape({without_last(x.shape())}, ", one for each row of x");
      output.dynamic = {.rule = ScaleRule::quotient,
                        .scales = {found.matrix(0)},
                        .top = formats::Int8::kLargest,
                        .smoothing = {scales.matrix(1)}};
      return problem;
    }
    for (const Argument* argument : {&scales, &offsets}) argument->expect_shape({{1}}, " in static mode");
    static constexpr float kOne = 1;
    output.fixed = {{scales ? scales.matrix(1) : Matrix(View(&kOne, float32, {1}), 1), 1}, {offsets.matrix(1), 1}};
    return problem;
  };
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnSwiGluGetWorkspaceSize(const aclTensor* x, int64_t dim, const aclTensor* out, uint64_t* workspaceSize,
                                        aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), as_output(out, "out")}, swiglu_rules(dim));
  });
}
QFUSE_SECOND_PHASE(aclnnSwiGlu)

aclnnStatus aclnnDequantSwigluQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* weightScale,
                                                    const aclTensor* activationScale, const aclTensor* bias,
                                                    const aclTensor* quantScale, const aclTensor* quantOffset,
                                                    const aclTensor* groupIndex, bool activateLeft, char* quantMode,
                                                    const aclTensor* yOut, const aclTensor* scaleOut,
                                                    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    const std::string mode = text_or(quantMode, "static");
    call.plan({required(x, "x"), optional(weightScale, "weightScale"), optional(activationScale, "activationScale"),
               optional(bias, "bias"), optional(quantScale, "quantScale"), optional(quantOffset, "quantOffset"),
               optional(groupIndex, "groupIndex"), as_output(yOut, "yOut"),
               as_output(scaleOut, "scaleOut", mode == "dynamic")},
              dequant_swiglu_quant_rules(activateLeft, mode));
  });
}
QFUSE_SECOND_PHASE(aclnnDequantSwigluQuant)
