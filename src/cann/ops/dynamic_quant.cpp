// The quantizers that find their own scales: by token, tensor or channel, in MX groups, and in blocks.
#include "aclnnop/aclnn_dynamic_quant.h"

#include "aclnnop/aclnn_dynamic_block_quant.h"
#include "aclnnop/aclnn_dynamic_mx_quant.h"
#include "aclnnop/aclnn_dynamic_mx_quant_v2.h"
#include "aclnnop/aclnn_dynamic_quant_v2.h"
#include "aclnnop/aclnn_dynamic_quant_v3.h"
#include "aclnnop/aclnn_dynamic_quant_v4.h"
#include "cann/ops/code_rules.h"

namespace qfuse::cann {
namespace {

using enum DataType;

RowsProblem quantizing_rows_of(const Argument& x, const RowOutput& output) {
  RowsProblem problem{.rows = product_of(without_last(x.shape())), .width = x.shape().back(), .input = x.matrix(1)};
  problem.outputs.emplace_back() = output;
  return problem;
}

struct DynamicQuantOptions {
  std::optional<int64_t> dst_type{};
  bool symmetric = true;
  std::string mode = "pertoken";
  float top = 0;
};

void check_smoothing(const Given& given, const Argument& x, bool per_channel, DynamicScales& dynamic) {
  constexpr int64_t kMostExperts = 1024;
  const Argument smoothing = given("smoothScales", x.type(), ", as x has");
  const Argument ends = given("groupIndex", int32);
  const int64_t length = x.shape()[x.rank() - (per_channel ? 2 : 1)];
  if (!ends) {
    smoothing.expect_shape({{length}}, per_channel ? ", one for each row" : ", one for each column");
    dynamic.smoothing = {smoothing.matrix(1), per_channel ? length : 0};
    return;
  }
  require(static_cast<bool>(smoothing), "smoothScales is null, but groupIndex needs it");
  ends.expect_rank(1, 1);
  dynamic.experts = ends.elements();
  require(dynamic.experts >= 1 && dynamic.experts <= kMostExperts, "groupIndex has shape ", ends.shape(),
          ", but must have 1 to ", kMostExperts, " elements");
  smoothing.expect_shape({{dynamic.experts, length}}, ", a row for each element of groupIndex");
  dynamic.smoothing = {smoothing.matrix(1)};
  dynamic.expert_ends = ends.matrix(1);
}

auto dynamic_quant_rules(const DynamicQuantOptions& options) {
  return [options](const Given& given) {
    const Argument x = given("x", kHalfFloats);
    x.expect_rank(2, kMaxRank);
    const Argument codes = checked_codes(given, "yOut", options.dst_type);
    codes.expect_shape({x.shape()}, ", as x has");

    DynamicScales dynamic = symmetric_scales(codes.type());
    require(options.top >= 0 && options.top <= formats::HiFloat8::kLargest, "dstTypeMax is ", options.top,
            ", but must be from 0 to 32768");
    if (codes.type() == hifloat8 && options.top > 0) dynamic.top = options.top;
    dynamic.span = 2 * dynamic.top + (codes.type() == int8 ? 1 : 0);
    if (options.symmetric) {
      given.expect_absent("offsetOut", " where isSymmetrical is true");
    } else {
      not_null(given.tensor("offsetOut").layout.get(), "offsetOut, where isSymmetrical is false,");
      dynamic.rule = ScaleRule::range;
    }

    const size_t mode = choice_of("quantMode", options.mode, {"pertoken", "pertensor", "perchannel"});
    const bool per_channel = mode == 2;
    const Dims rows = without_last(x.shape());
    Dims shape = rows;
    if (mode != 0) {
      x.expect_not_empty();
      given.expect_absent("groupIndex", " unless quantMode is \"pertoken\"");
      shape = per_channel ? with_last(rows, x.shape().back()) : Dims{1};
      dynamic.scales.format = {float32, per_channel ? rows.back() : kAllRows, per_channel ? 1 : kWholeRow};
      dynamic.scales.batch_rows = rows.back();
    }
    const auto found = [&](std::string_view name) {
      const Argument argument = given(name, float32);
      argument.expect_shape({shape}, " for this x and quantMode");
      return argument.matrix(per_channel ? 1 : 0);
    };
    dynamic.scales.values = found("scaleOut");
    dynamic.offsets = found("offsetOut");
    check_smoothing(given, x, per_channel, dynamic);
    return quantizing_rows_of(x, {.values = codes.matrix(1), .dynamic = dynamic});
  };
}

auto dynamic_mx_quant_rules(int64_t axis, int64_t block_size, const MxOptions& options,
                            std::optional<double> dst_type_max = {}) {
  return [=](const Given& given) {
    const Argument x = given("x", kLayerFloats);
    x.expect_rank(1, kMaxRank - 1);
    if (checked_axis("axis", axis, x) != x.rank() - 1) unsupported("axis is ", axis, ", and not x's last");
    require(block_size > 0 && block_size <= 1024 && block_size % kMxDepth == 0, "blocksize is ", block_size,
            ", but must be a multiple of 32 up to 1024");
    if (block_size != kMxDepth) unsupported("blocksize is ", block_size, ", and not 32");
    if (dst_type_max && options.scale_alg == 2) unsupported("scaleAlg is 2");
    const double top = dst_type_max.value_or(0);
    require(top == 0 || (top >= 6 && top <= 12), "dstTypeMax is ", top, ", but must be 0, or from 6 to 12");
    require_on(Chip::ascend950, x.type() != float32 || x.shape().back() >= kMxDepth, "x has shape ", x.shape(),
               ", but as FLOAT its last size must be at least 32");
    return quantizing_rows_of(x, check_mx_output(given, x, options));
  };
}

struct BlockQuantOptions {
  double min_scale;
  std::optional<std::string> round_mode;
  int64_t dst_type;
  int64_t rows;
  int64_t columns;
};

auto dynamic_block_quant_rules(const BlockQuantOptions& options) {
  return [options](const Given& given) {
    const Argument x = given("x", kLayerFloats);
    x.expect_rank(2, 3);
    x.expect_not_empty();
    const Argument codes = checked_codes(given, "yOut", options.dst_type);
    codes.expect_shape({x.shape()}, ", as x has");
    if (options.round_mode)
      choice_of("roundMode", *options.round_mode, {codes.type() == hifloat8 ? "round" : "rint"}, " for this dstType");
    require(options.min_scale >= 0, "minScale is ", options.min_scale, ", but must be at least 0");
    if (options.rows != 1 && options.rows != kBlockSide)
      unsupported("rowBlockSize is ", options.rows, ", and not 1 or 128");
    if (options.columns != kBlockSide) unsupported("colBlockSize is ", options.columns, ", and not 128");
    require_on(Chip::ascend910b, options.rows == 1, "rowBlockSize is ", options.rows, ", but must be 1");

    const int64_t batch_rows = x.shape()[x.rank() - 2];
    Dims shape = with_last(x.shape(), ceil_div(x.shape().back(), kBlockSide));
    shape[x.rank() - 2] = ceil_div(batch_rows, options.rows);
    const Argument scales = given("scaleOut", float32);
    scales.expect_shape({shape}, ", one for each block");
    DynamicScales dynamic = symmetric_scales(codes.type());
    dynamic.rule = ScaleRule::quotient;
    dynamic.scales = {scales.matrix(1), {float32, options.rows, kBlockSide}, batch_rows};
    if (options.min_scale > 0) dynamic.most_scale = static_cast<float>(1 / options.min_scale);
    return quantizing_rows_of(x, {.values = codes.matrix(1), .dynamic = dynamic});
  };
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnDynamicQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* smoothScales, const aclTensor* yOut,
                                              const aclTensor* scaleOut, uint64_t* workspaceSize,
                                              aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), optional(smoothScales, "smoothScales"), as_output(yOut, "yOut"),
               as_output(scaleOut, "scaleOut")},
              dynamic_quant_rules({}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicQuant)

aclnnStatus aclnnDynamicQuantV2GetWorkspaceSize(const aclTensor* x, const aclTensor* smoothScales,
                                                const aclTensor* groupIndex, int64_t dstType, const aclTensor* yOut,
                                                const aclTensor* scaleOut, const aclTensor* offsetOut,
                                                uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), optional(smoothScales, "smoothScales"), optional(groupIndex, "groupIndex"),
               as_output(yOut, "yOut"), as_output(scaleOut, "scaleOut"), optional_output(offsetOut, "offsetOut")},
              dynamic_quant_rules({dstType, offsetOut == nullptr}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicQuantV2)

aclnnStatus aclnnDynamicQuantV3GetWorkspaceSize(const aclTensor* x, const aclTensor* smoothScales,
                                                const aclTensor* groupIndex, int64_t dstType, bool isSymmetrical,
                                                const char* quantMode, const aclTensor* yOut, const aclTensor* scaleOut,
                                                const aclTensor* offsetOut, uint64_t* workspaceSize,
                                                aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), optional(smoothScales, "smoothScales"), optional(groupIndex, "groupIndex"),
               as_output(yOut, "yOut"), as_output(scaleOut, "scaleOut"), optional_output(offsetOut, "offsetOut")},
              dynamic_quant_rules({dstType, isSymmetrical, not_null(quantMode, "quantMode")}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicQuantV3)

aclnnStatus aclnnDynamicQuantV4GetWorkspaceSize(const aclTensor* x, const aclTensor* smoothScales,
                                                const aclTensor* groupIndex, int64_t dstType, bool isSymmetrical,
                                                const char* quantMode, float dstTypeMax, const aclTensor* yOut,
                                                const aclTensor* scaleOut, const aclTensor* offsetOut,
                                                uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), optional(smoothScales, "smoothScales"), optional(groupIndex, "groupIndex"),
               as_output(yOut, "yOut"), as_output(scaleOut, "scaleOut"), optional_output(offsetOut, "offsetOut")},
              dynamic_quant_rules({dstType, isSymmetrical, not_null(quantMode, "quantMode"), dstTypeMax}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicQuantV4)

aclnnStatus aclnnDynamicMxQuantGetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode, int64_t dstType,
                                                int64_t blocksize, int64_t scaleAlg, const aclTensor* yOut,
                                                const aclTensor* mxscaleOut, uint64_t* workspaceSize,
                                                aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), as_output(yOut, "yOut"), as_output(mxscaleOut, "mxscaleOut")},
              dynamic_mx_quant_rules(axis, blocksize, {text_or(roundMode, "rint"), dstType, scaleAlg}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicMxQuant)

aclnnStatus aclnnDynamicMxQuantV2GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode, int64_t dstType,
                                                  int64_t blocksize, int64_t scaleAlg, double dstTypeMax,
                                                  const aclTensor* yOut, const aclTensor* mxscaleOut,
                                                  uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    call.plan({required(x, "x"), as_output(yOut, "yOut"), as_output(mxscaleOut, "mxscaleOut")},
              dynamic_mx_quant_rules(axis, blocksize, {text_or(roundMode, "rint"), dstType, scaleAlg}, dstTypeMax));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicMxQuantV2)

aclnnStatus aclnnDynamicBlockQuantGetWorkspaceSize(const aclTensor* x, double minScale, char* roundMode,
                                                   int64_t dstType, int64_t rowBlockSize, int64_t colBlockSize,
                                                   const aclTensor* yOut, const aclTensor* scaleOut,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    const auto mode = roundMode == nullptr ? std::nullopt : std::optional<std::string>(roundMode);
    call.plan({required(x, "x"), as_output(yOut, "yOut"), as_output(scaleOut, "scaleOut")},
              dynamic_block_quant_rules({minScale, mode, dstType, rowBlockSize, colBlockSize}));
  });
}
QFUSE_SECOND_PHASE(aclnnDynamicBlockQuant)
