// Add + LayerNorm + quantize: the vendor's rules for its arguments, and its C calls.
#include "aclnnop/aclnn_add_layer_norm_quant.h"
#include "aclnnop/aclnn_add_layer_norm_quant_v2.h"
#include "cann/ops/code_rules.h"
#include "cann/ops/norm_shapes.h"

namespace qfuse::cann {
namespace {

using enum DataType;

struct NormTensors {
  const Tensor &x1, &x2, &gamma, &beta, &bias, &scales1, &scales2, &zero_points1, &zero_points2;
  const Tensor &y1, &y2, &sum, &row_scales1, &row_scales2;
};

struct LayerNormOptions {
  Quantization quantization;
  double epsilon;
  bool write_sum;
  bool v2 = false;  // then gamma may be a row, and the scales may be single
};

void check_which_are_given(const NormTensors& given, bool dynamic) {
  if (dynamic) {
    expect_absent(given.zero_points1, "zeroPoints1", " in dynamic mode");
    expect_absent(given.zero_points2, "zeroPoints2", " in dynamic mode");
    if (!given.scales1) expect_absent(given.scales2, "scales2", " where scales1 is");
    return;
  }
  require(static_cast<bool>(given.scales1), "scales1 is null, but static mode needs it");
  if (!given.scales2) expect_absent(given.zero_points2, "zeroPoints2", " where scales2 is");
  if (!given.zero_points1) expect_absent(given.zero_points2, "zeroPoints2", " where zeroPoints1 is");
  require(!given.scales2 || !given.zero_points1 || given.zero_points2,
          "zeroPoints2 is null, but scales2 with zeroPoints1 needs it");
}

NormShapes checked_shapes(const NormTensors& given, bool dynamic, bool v2) {
  const Argument x1 = dynamic ? Argument(given.x1, "x1", {float16, bfloat16}, " in dynamic mode")
                              : Argument(given.x1, "x1", {float32, float16, bfloat16});
  const Argument gamma(given.gamma, "gamma", {x1.type()}, kAsX1);
  if (dynamic) {
    x1.expect_rank(2, kMaxRank, " in dynamic mode");
    const int64_t width = x1.shape().back();
    gamma.expect_shape({{width}, v2 ? Dims{1, width} : Dims{width}}, " in dynamic mode");
  }
  return {x1, gamma, v2};
}

struct Named {
  const Tensor& tensor;
  std::string_view name;
};

struct OutputTensors {
  Named scales, zero_points, codes, row_scales;
};

NormOutput check_output(const NormShapes& rules, const OutputTensors& given, DataType scale_type,
                        const LayerNormOptions& options) {
  const Quantization quantization = options.quantization;
  const bool dynamic = quantization == Quantization::dynamic;
  const auto per_column = [&](const Named& named) {
    const Argument argument(named.tensor, named.name, {scale_type}, dynamic ? kAsX1 : ", as scales1 has");
    if (options.v2 && argument && argument.shape() == Dims{1})
      return Matrix(broadcast(argument.view(), rules.width()), 1);
    return rules.like_gamma(argument);
  };
  NormOutput output{quantization, per_column(given.scales), per_column(given.zero_points), {}};
  output.result.codes = rules.like_x(Argument(given.codes.tensor, given.codes.name, {int8}, "", Use::output));
  if (dynamic) {
    const Argument row_scales(given.row_scales.tensor, given.row_scales.name, {float32}, "", Use::output);
    row_scales.expect_shape({rules.row_shape()}, ", x1's without its last dimension");
    output.result.scales.values = row_scales.matrix(0);
  }
  return output;
}

NormProblem check_norm(const NormTensors& tensors, const LayerNormOptions& options) {
  const auto epsilon = static_cast<float>(options.epsilon);
  require(epsilon > 0, "epsilon is ", options.epsilon, ", but must be above 0 as a float");
  const bool dynamic = options.quantization == Quantization::dynamic;
  const NormShapes rules = checked_shapes(tensors, dynamic, options.v2);
  check_which_are_given(tensors, dynamic);

  NormProblem problem;
  problem.rows = rules.rows();
  problem.width = rules.width();
  problem.x1 = rules.like_x(rules.x());
  problem.gamma = rules.like_gamma(rules.gamma());
  problem.epsilon = epsilon;

  problem.x2 = rules.like_x(Argument(tensors.x2, "x2", {rules.type()}, kAsX1));
  problem.beta = rules.like_gamma(Argument(tensors.beta, "beta", {rules.type()}, kAsX1));
  problem.bias = rules.like_either(Argument(tensors.bias, "bias", {rules.type()}, kAsX1));
  const Matrix sum =
      rules.like_x(Argument(tensors.sum, "xOut", {rules.type()}, kAsX1, options.write_sum ? Use::output : Use::input));
  if (options.write_sum) problem.sum = sum;

  const std::array<OutputTensors, 2> outputs{{
      {{tensors.scales1, "scales1"},
       {tensors.zero_points1, "zeroPoints1"},
       {tensors.y1, "y1Out"},
       {tensors.row_scales1, "outScales1Out"}},
      {{tensors.scales2, "scales2"},
       {tensors.zero_points2, "zeroPoints2"},
       {tensors.y2, "y2Out"},
       {tensors.row_scales2, "outScales2Out"}},
  }};
  const DataType scale_type =
      dynamic ? rules.type() : checked_type(tensors.scales1, "scales1", {rules.type(), float32});
  problem.output_count = tensors.scales2 ? 2 : 1;
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const OutputTensors& output = outputs.at(index);
    checked_type(output.codes.tensor, output.codes.name, {int8});
    checked_type(output.row_scales.tensor, output.row_scales.name, {float32});
    if (index < problem.output_count) problem.outputs.at(index) = check_output(rules, output, scale_type, options);
  }
  return problem;
}

// V2's float output needs the general passes over rows.
RowsProblem with_float_output(const NormProblem& checked, const Matrix& result) {
  RowsProblem problem{.rows = checked.rows,
                      .width = checked.width,
                      .input = checked.x2,
                      .norm = RowNorm{.residual = checked.x1,
                                      .bias = checked.bias,
                                      .gamma = checked.gamma,
                                      .beta = checked.beta,
                                      .sum = checked.sum,
                                      .epsilon = checked.epsilon,
                                      .subtract_mean = true}};
  for (const NormOutput& given : std::span(checked.outputs).first(checked.output_count)) {
    RowOutput& output = problem.outputs.emplace_back();
    output.values = given.result.codes;
    if (given.quantization == Quantization::dynamic) {
      output.dynamic = {.scales = given.result.scales, .top = formats::Int8::kLargest, .smoothing = {given.scales}};
    } else {
      output.fixed = {{given.scales}, {given.zero_points}, given.quantization == Quantization::static_divide};
    }
  }
  problem.outputs.emplace_back().values = result;
  return problem;
}

RowsProblem check_norm_v2(const Given& given, const LayerNormOptions& options) {
  const auto t = [&](std::string_view name) -> const Tensor& { return given.tensor(name); };
  const NormTensors tensors{t("x1"),      t("x2"),      t("gamma"),         t("beta"),         t("bias"),
                            t("scales1"), t("scales2"), t("zeroPoints1"),   t("zeroPoints2"),  t("y1Out"),
                            t("y2Out"),   t("xOut"),    t("outScales1Out"), t("outScales2Out")};
  const NormProblem checked = check_norm(tensors, options);
  const NormShapes shapes = checked_shapes(tensors, options.quantization == Quantization::dynamic, true);
  require_on(Chip::ascend910b, options.quantization == Quantization::static_multiply && !options.write_sum,
             R"(quantMode, divMode and additionalOutput must be "static", false and false)");
  require_on(Chip::ascend910b, shapes.type() != bfloat16, "x1 may not have type BF16");
  require_on(Chip::ascend910b,
             !tensors.scales2 && tensors.scales1 && tensors.scales1.layout->shape == std::vector<int64_t>{1},
             "scales1 must have shape (1), and scales2 must be null");
  return with_float_output(checked, shapes.like_x(given("layernormRes", shapes.type(), kAsX1)));
}

Quantization checked_mode(std::string_view mode, bool divide) {
  if (mode == "dynamic") return Quantization::dynamic;
  require(mode == "static", "quantMode is ", Quoted{mode}, R"(, but must be "static" or "dynamic")");
  return divide ? Quantization::static_divide : Quantization::static_multiply;
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnAddLayerNormQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                   const aclTensor* beta, const aclTensor* bias,
                                                   const aclTensor* scales1, const aclTensor* scales2,
                                                   const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                   const char* quantMode, double epsilon, bool additionalOutput,
                                                   bool divMode, aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                   aclTensor* outScales1Out, aclTensor* outScales2Out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    const FirstPhase phase("aclnnAddLayerNormQuant", workspaceSize, executor);
    const bool dynamic = quantMode != nullptr && std::string_view(quantMode) == "dynamic";
    const auto tensors = {as_input(not_null(x1, "x1"), "xOut"),
                          as_input(not_null(x2, "x2"), "xOut"),
                          as_input(not_null(gamma, "gamma")),
                          as_input(not_null(beta, "beta")),
                          as_input(bias),
                          as_input(scales1),
                          as_input(scales2),
                          as_input(zeroPoints1),
                          as_input(zeroPoints2),
                          as_output(y1Out, "y1Out"),
                          as_output(y2Out, "y2Out", scales2 != nullptr),
                          as_output(xOut, "xOut", additionalOutput),
                          as_output(outScales1Out, "outScales1Out", dynamic),
                          as_output(outScales2Out, "outScales2Out", dynamic && scales2 != nullptr)};
    const LayerNormOptions options{checked_mode(not_null(quantMode, "quantMode"), divMode), epsilon, additionalOutput};

    phase.plan(tensors, [options](Parameters t) {
      return invocation_for(check_norm(
          {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13]}, options));
    });
  });
}
QFUSE_SECOND_PHASE(aclnnAddLayerNormQuant)

aclnnStatus aclnnAddLayerNormQuantV2GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma, const aclTensor* beta, const aclTensor* bias,
    const aclTensor* scales1, const aclTensor* scales2, const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
    const char* quantMode, double epsilon, bool additionalOutput, bool divMode, aclTensor* y1Out, aclTensor* y2Out,
    aclTensor* xOut, aclTensor* layernormRes, aclTensor* outScales1Out, aclTensor* outScales2Out,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    const bool dynamic = quantMode != nullptr && std::string_view(quantMode) == "dynamic";
    const auto tensors = {required(x1, "x1", "xOut"),
                          required(x2, "x2", "xOut"),
                          required(gamma, "gamma"),
                          required(beta, "beta"),
                          optional(bias, "bias"),
                          optional(scales1, "scales1"),
                          optional(scales2, "scales2"),
                          optional(zeroPoints1, "zeroPoints1"),
                          optional(zeroPoints2, "zeroPoints2"),
                          as_output(y1Out, "y1Out"),
                          as_output(y2Out, "y2Out", scales2 != nullptr),
                          as_output(xOut, "xOut", additionalOutput),
                          as_output(layernormRes, "layernormRes"),
                          as_output(outScales1Out, "outScales1Out", dynamic),
                          as_output(outScales2Out, "outScales2Out", dynamic && scales2 != nullptr)};
    const LayerNormOptions options{checked_mode(not_null(quantMode, "quantMode"), divMode), epsilon, additionalOutput,
                                   true};
    call.plan(tensors, [options](const Given& given) { return check_norm_v2(given, options); });
  });
}
QFUSE_SECOND_PHASE(aclnnAddLayerNormQuantV2)
