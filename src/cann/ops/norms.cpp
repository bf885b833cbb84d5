// The norms with float outputs, and the RMS norms that end in a quantizer.
#include "aclnnop/aclnn_add_layer_norm.h"
#include "aclnnop/aclnn_add_rms_norm.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_mx_quant.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_quant.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_quant_v2.h"
#include "aclnnop/aclnn_add_rms_norm_quant.h"
#include "aclnnop/aclnn_add_rms_norm_quant_v2.h"
#include "aclnnop/aclnn_rms_norm.h"
#include "cann/ops/code_rules.h"
#include "cann/ops/norm_shapes.h"

namespace qfuse::cann {
namespace {

using enum DataType;

// What all of them have: the inputs, gamma and perhaps beta, and perhaps the sum and rstd among the outputs.
struct NormStart {
  NormStart(const Given& given, const NormShapes& shapes, double epsilon, TypeSet x2_types, TypeSet beta_types) {
    require(epsilon >= 0, "epsilon is ", epsilon, ", but must be at least 0");
    const Argument x2 = given("x2", x2_types, " to go with x1");
    sum_type = x2 && x2.type() != shapes.type() ? float32 : shapes.type();
    norm = {.residual = shapes.like_x(x2),
            .gamma = shapes.like_gamma(shapes.gamma()),
            .beta = shapes.like_gamma(given("beta", beta_types, " to go with gamma")),
            .sum = shapes.like_x(given("xOut", sum_type, " to go with x1")),
            .rstds = shapes.statistic(given("rstdOut", float32)),
            .epsilon = static_cast<float>(epsilon)};
    problem = {.rows = shapes.rows(), .width = shapes.width(), .input = shapes.like_x(shapes.x())};
  }
  NormStart(const Given& given, const NormShapes& shapes, double epsilon)
      : NormStart(given, shapes, epsilon, shapes.type(), shapes.gamma().type()) {}

  RowsProblem finish() {
    problem.norm = norm;
    return std::move(problem);
  }

  DataType sum_type;
  RowNorm norm;
  RowsProblem problem;
};

auto rms_norm_rules(double epsilon) {
  return [epsilon](const Given& given) {
    const bool adds = given.has("x2");
    const Argument x = given(adds ? "x1" : "x", kLayerFloats);
    const Argument gamma = given("gamma", {x.type(), adds ? x.type() : float32}, " to go with the input");
    const NormShapes shapes(x, gamma, !given.has("rstdOut"));
    if (!adds) gamma.expect_not_empty();
    NormStart start(given, shapes, epsilon);
    start.problem.outputs.emplace_back().values = shapes.like_x(given("yOut", x.type(), ", as the input has"));
    return start.finish();
  };
}

auto add_layer_norm_rules(double epsilon, bool write_sum) {
  return [=](const Given& given) {
    const Argument x1 = given("x1", kLayerFloats);
    const TypeSet x2_types = x1.type() == float32 ? kLayerFloats : TypeSet{x1.type(), float32};
    const bool mixed = given("x2", x2_types, " to go with x1").type() != x1.type();
    const Argument gamma = given("gamma", {mixed ? float32 : x1.type(), float32}, " to go with x1 and x2");
    const NormShapes shapes(x1, gamma);
    gamma.expect_not_empty();
    NormStart start(given, shapes, epsilon, x2_types, gamma.type());
    RowNorm& norm = start.norm;
    norm.subtract_mean = true;
    norm.means = shapes.statistic(given("meanOut", float32));
    if (!write_sum) norm.sum = {};
    norm.bias = shapes.like_either(given("bias", start.sum_type, " to go with x1 and x2"));
    // The vendor adds the bias last.
    if (norm.bias) std::swap(norm.bias, norm.residual);
    start.problem.outputs.emplace_back().values = shapes.like_x(given("yOut", start.sum_type, " to go with x1 and x2"));
    return start.finish();
  };
}

struct QuantizedOutputNames {
  std::string_view codes, scales, zero_points, smoothing, found_scales;
};
constexpr std::array<QuantizedOutputNames, 2> kQuantizedOutputs{{
    {"y1Out", "scales1", "zeroPoints1", "smoothScale1", "scale1Out"},
    {"y2Out", "scales2", "zeroPoints2", "smoothScale2", "scale2Out"},
}};

void expect_one_code_type(const RowsProblem& problem) {
  require(problem.outputs.size() < 2 || problem.outputs[0].values.type() == problem.outputs[1].values.type(),
          "y2Out has another type than y1Out, but must have the same");
}

auto add_rms_norm_quant_rules(double epsilon, bool divide) {
  return [=](const Given& given) {
    const Argument x1 = given("x1", kLayerFloats);
    const DataType type = x1.type();
    const NormShapes shapes(x1, given("gamma", type, kAsX1));
    NormStart start(given, shapes, epsilon, type, {type, float32});
    const DataType scale_type = given("scales1", {type, float32}, " to go with x1").type();
    const TypeSet zero_point_types{scale_type, scale_type == float32 && type != float32 ? int32 : scale_type};
    require_on(Chip::ascend910b, type != float32 && scale_type == (type == float16 ? float32 : bfloat16),
               "x1 and scales1 must have the types FLOAT16 and FLOAT, or BF16 and BF16");
    if (!given.has("scales2")) given.expect_absent("zeroPoints2", " where scales2 is");
    for (const QuantizedOutputNames& names : kQuantizedOutputs) {
      if (!given.has(names.scales)) continue;
      start.problem.outputs.emplace_back() = {
          .values = shapes.like_x(checked_codes(given, names.codes)),
          .fixed = StaticScales{{shapes.like_gamma(given(names.scales, scale_type, ", as scales1 has"))},
                                {shapes.like_gamma(given(names.zero_points, zero_point_types, " to go with scales1"))},
                                divide}};
    }
    expect_one_code_type(start.problem);
    if (given.has("rmsNormOut"))
      start.problem.outputs.emplace_back() = {.values = shapes.like_x(given("rmsNormOut", type, kAsX1)),
                                              .before_beta = true};
    return start.finish();
  };
}

// Which of the two quantized outputs a call writes.
std::array<bool, 2> wanted_outputs(const aclBoolArray* mask, const aclTensor* smoothing1, const aclTensor* smoothing2) {
  if (mask == nullptr) {
    require(smoothing1 != nullptr || smoothing2 == nullptr,
            "smoothScale2 is given, but must be null where smoothScale1 is");
    return {true, smoothing2 != nullptr};
  }
  require(mask->values.size() == 2, "outputMask has ", mask->values.size(), " values, but must have 2");
  const std::array<bool, 2> wanted{mask->values[0], mask->values[1]};
  require(wanted[0] || wanted[1], "outputMask is false twice, but must ask for an output");
  require(wanted[0] || smoothing1 == nullptr, "smoothScale1 is given, but must be null where outputMask[0] is false");
  require(wanted[1] || smoothing2 == nullptr, "smoothScale2 is given, but must be null where outputMask[1] is false");
  return wanted;
}

auto add_rms_norm_dynamic_quant_rules(double epsilon, std::array<bool, 2> wanted) {
  return [=](const Given& given) {
    const Argument x1 = given("x1", kHalfFloats);
    const Argument gamma = given("gamma", x1.type(), kAsX1);
    x1.expect_rank(2, kMaxRank);
    gamma.expect_rank(1, 1);
    const NormShapes shapes(x1, gamma);
    NormStart start(given, shapes, epsilon);
    for (size_t index = 0; index < wanted.size(); ++index) {
      if (!wanted.at(index)) continue;
      const QuantizedOutputNames& names = kQuantizedOutputs.at(index);
      const Argument codes = checked_codes(given, names.codes);
      const Argument scales = given(names.found_scales, float32);
      codes.expect_shape({x1.shape(), {shapes.rows(), shapes.width()}});
      scales.expect_shape({shapes.row_shape(), {shapes.rows()}}, ", one for each row");
      DynamicScales dynamic = symmetric_scales(codes.type());
      dynamic.scales.values = scales.matrix(0);
      dynamic.smoothing = {shapes.like_gamma(given(names.smoothing, x1.type(), kAsX1))};
      start.problem.outputs.emplace_back() = {.values = codes.matrix(1), .dynamic = dynamic};
    }
    expect_one_code_type(start.problem);
    return start.finish();
  };
}

auto add_rms_norm_dynamic_mx_quant_rules(double epsilon, const MxOptions& options) {
  return [=](const Given& given) {
    const Argument x1 = given("x1", kHalfFloats);
    const Argument gamma = given("gamma", {x1.type(), float32}, " to go with x1");
    gamma.expect_rank(1, 1);
    NormStart start(given, NormShapes(x1, gamma), epsilon);
    start.problem.outputs.emplace_back() = check_mx_output(given, x1, options);
    return start.finish();
  };
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnRmsNormGetWorkspaceSize(const aclTensor* x, const aclTensor* gamma, double epsilon,
                                         const aclTensor* yOut, const aclTensor* rstdOut, uint64_t* workspaceSize,
                                         aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan(
        {required(x, "x", "yOut"), required(gamma, "gamma"), as_output(yOut, "yOut"), as_output(rstdOut, "rstdOut")},
        with_status(ACLNN_ERR_INNER_TILING_ERROR, ACLNN_ERR_PARAM_INVALID, rms_norm_rules(epsilon)));
  });
}
QFUSE_SECOND_PHASE(aclnnRmsNorm)

aclnnStatus aclnnAddRmsNormGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                            double epsilon, aclTensor* yOut, aclTensor* rstdOut, aclTensor* xOut,
                                            uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"),
               as_output(yOut, "yOut"), optional_output(rstdOut, "rstdOut"),
               rstdOut == nullptr ? optional_output(xOut, "xOut") : as_output(xOut, "xOut")},
              rms_norm_rules(epsilon));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNorm)

aclnnStatus aclnnAddLayerNormGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                              const aclTensor* beta, const aclTensor* bias, double epsilon,
                                              bool additionalOutput, const aclTensor* yOut, const aclTensor* meanOut,
                                              const aclTensor* rstdOut, const aclTensor* xOut, uint64_t* workspaceSize,
                                              aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"), required(beta, "beta"),
               optional(bias, "bias"), as_output(yOut, "yOut"), as_output(meanOut, "meanOut"),
               as_output(rstdOut, "rstdOut"), as_output(xOut, "xOut", additionalOutput)},
              with_status(ACLNN_ERR_INNER_TILING_ERROR, ACLNN_ERR_PARAM_INVALID,
                          add_layer_norm_rules(epsilon, additionalOutput)));
  });
}
QFUSE_SECOND_PHASE(aclnnAddLayerNorm)

aclnnStatus aclnnAddRmsNormQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                 const aclTensor* scales1, const aclTensor* scales2,
                                                 const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                 int64_t /*axis*/, double epsilon, bool divMode, aclTensor* y1Out,
                                                 aclTensor* y2Out, aclTensor* xOut, uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan(
        {required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"), required(scales1, "scales1"),
         optional(scales2, "scales2"), optional(zeroPoints1, "zeroPoints1"), optional(zeroPoints2, "zeroPoints2"),
         as_output(y1Out, "y1Out"), as_output(y2Out, "y2Out", scales2 != nullptr), as_output(xOut, "xOut")},
        add_rms_norm_quant_rules(epsilon, divMode));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNormQuant)

aclnnStatus aclnnAddRmsNormQuantV2GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                   const aclTensor* scales1, const aclTensor* scales2,
                                                   const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                   const aclTensor* beta, int64_t /*axis*/, double epsilon,
                                                   bool divMode, aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                   aclTensor* rmsNormOut, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan(
        {required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"), required(scales1, "scales1"),
         optional(scales2, "scales2"), optional(zeroPoints1, "zeroPoints1"), optional(zeroPoints2, "zeroPoints2"),
         optional(beta, "beta"), as_output(y1Out, "y1Out"), as_output(y2Out, "y2Out", scales2 != nullptr),
         as_output(xOut, "xOut"), optional_output(rmsNormOut, "rmsNormOut")},
        add_rms_norm_quant_rules(epsilon, divMode));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNormQuantV2)

aclnnStatus aclnnAddRmsNormDynamicQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                        const aclTensor* gamma, const aclTensor* smoothScale1,
                                                        const aclTensor* smoothScale2, double epsilon, aclTensor* y1Out,
                                                        aclTensor* y2Out, aclTensor* xOut, aclTensor* scale1Out,
                                                        aclTensor* scale2Out, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    const auto wanted = wanted_outputs(nullptr, smoothScale1, smoothScale2);
    call.plan({required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"),
               optional(smoothScale1, "smoothScale1"), optional(smoothScale2, "smoothScale2"),
               as_output(y1Out, "y1Out"), as_output(y2Out, "y2Out", wanted[1]), as_output(xOut, "xOut"),
               as_output(scale1Out, "scale1Out"), as_output(scale2Out, "scale2Out", wanted[1])},
              add_rms_norm_dynamic_quant_rules(epsilon, wanted));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNormDynamicQuant)

aclnnStatus aclnnAddRmsNormDynamicQuantV2GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                          const aclTensor* gamma, const aclTensor* smoothScale1,
                                                          const aclTensor* smoothScale2, const aclTensor* beta,
                                                          double epsilon, const aclBoolArray* outputMask,
                                                          aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                          aclTensor* scale1Out, aclTensor* scale2Out,
                                                          uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    const auto wanted = wanted_outputs(outputMask, smoothScale1, smoothScale2);
    call.plan({required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"),
               optional(smoothScale1, "smoothScale1"), optional(smoothScale2, "smoothScale2"), optional(beta, "beta"),
               as_output(y1Out, "y1Out", wanted[0]), as_output(y2Out, "y2Out", wanted[1]), as_output(xOut, "xOut"),
               as_output(scale1Out, "scale1Out", wanted[0]), as_output(scale2Out, "scale2Out", wanted[1])},
              add_rms_norm_dynamic_quant_rules(epsilon, wanted));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNormDynamicQuantV2)

aclnnStatus aclnnAddRmsNormDynamicMxQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                          const aclTensor* gamma, const aclTensor* beta, double epsilon,
                                                          int64_t scaleAlg, char* roundMode, int64_t dstType,
                                                          bool outputRstd, aclTensor* yOut, aclTensor* xOut,
                                                          aclTensor* mxscaleOut, aclTensor* rstdOut,
                                                          uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan(
        {required(x1, "x1", "xOut"), required(x2, "x2", "xOut"), required(gamma, "gamma"), optional(beta, "beta"),
         as_output(yOut, "yOut"), as_output(xOut, "xOut"), as_output(mxscaleOut, "mxscaleOut"),
         outputRstd ? as_output(rstdOut, "rstdOut") : optional_output(nullptr, "rstdOut")},
        with_status(ACLNN_ERR_INNER_NULLPTR, ACLNN_ERR_INNER_NULLPTR,
                    add_rms_norm_dynamic_mx_quant_rules(epsilon, {text_or(roundMode, "rint"), dstType, scaleAlg})));
  });
}
QFUSE_SECOND_PHASE(aclnnAddRmsNormDynamicMxQuant)
