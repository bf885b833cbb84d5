// The C calls that pack float scales into the vendor's 64-bit words.
#include "aclnnop/aclnn_trans_quant_param.h"

#include <cstdlib>

#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "aclnnop/aclnn_trans_quant_param_v3.h"
#include "cann/aclnn/argument.h"
#include "cann/aclnn/executor.h"
#include "formats/packed_scale.h"

using namespace qfuse;
using namespace qfuse::cann;
using formats::PackedScale;

namespace {

// `(n)` or `(1, n)`.
int64_t length_of(const Argument& argument) {
  if (!argument) return 1;
  argument.expect_rank(1, 2);
  argument.expect_not_empty();
  const int64_t length = argument.shape().back();
  argument.expect_shape({{length}, {1, length}});
  return length;
}

Matrix as_row(const Argument& argument, int64_t length) {
  if (!argument || argument.shape().back() == length) return argument.matrix(1);
  return {broadcast(argument.view(), length), 1};
}

Invocation plan_packing(Parameters tensors, PackedScale::Rounding rounding) {
  const Argument scale(tensors[0], "scale", {DataType::float32});
  const Argument offset(tensors[1], "offset", {DataType::float32});
  const Argument out(tensors[2], "out", {DataType::int64, DataType::uint64}, "", Use::output);
  const int64_t scales = length_of(scale);
  const int64_t offsets = length_of(offset);
  require(scales == offsets || scales == 1 || offsets == 1, "offset has ", offsets,
          " elements, but must have 1 or as many as scale, ", scales);
  const int64_t length = std::max(scales, offsets);
  require(out.elements() == length, "out has shape ", out.shape(), ", but must have ", length, " elements");

  const ScalePackingProblem problem{length, as_row(scale, length), as_row(offset, length), out.matrix(out.rank()),
                                    rounding};
  return invocation_for(problem);
}

void plan(const FirstPhase& phase, const aclTensor* scale, const aclTensor* offset, int64_t mode,
          const aclTensor* out) {
  const auto tensors = {as_input(not_null(scale, "scale")), as_input(offset), as_output(out, "out")};
  require(mode == 0 || mode == 1, "roundMode is ", mode, ", but must be 0 or 1");
  const auto rounding = mode == 0 ? PackedScale::Rounding::truncate : PackedScale::Rounding::nearest_even;
  phase.plan(tensors, [rounding](Parameters given) { return plan_packing(given, rounding); });
}

}  // namespace

aclnnStatus aclnnTransQuantParam(const float* scaleArray, uint64_t scaleSize, const float* offsetArray,
                                 uint64_t offsetSize, uint64_t** quantParam, uint64_t* quantParamSize) {
  return aclnn_call(__func__, [&] {
    not_null(scaleArray, "scaleArray");
    not_null(quantParam, "quantParam");
    not_null(quantParamSize, "quantParamSize");
    require(scaleSize > 0, "scaleSize is 0, but must be at least 1");
    require((offsetSize == 0) == (offsetArray == nullptr), "offsetSize is ", offsetSize,
            ", but must be 0 just where offsetArray is null");
    require(offsetSize <= 1 || scaleSize == 1 || offsetSize == scaleSize, "offsetSize is ", offsetSize,
            ", but must be 1 or scaleSize, ", scaleSize);
    const uint64_t count = std::max(scaleSize, offsetSize);
    auto* const words = static_cast<uint64_t*>(std::calloc(count, sizeof(uint64_t)));
    if (words == nullptr) throw std::bad_alloc();
    for (uint64_t i = 0; i < count; ++i) {
      const float offset = offsetSize == 0 ? 0 : offsetArray[i % offsetSize];
      words[i] = PackedScale::encode(scaleArray[i % scaleSize], offset, PackedScale::Rounding::truncate);
    }
    *quantParam = words;
    *quantParamSize = count;
  });
}

aclnnStatus aclnnTransQuantParamV2GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan({"aclnnTransQuantParamV2", workspaceSize, executor}, scale, offset, 0, out);
  });
}
QFUSE_SECOND_PHASE(aclnnTransQuantParamV2)

aclnnStatus aclnnTransQuantParamV3GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset, int64_t roundMode,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan({"aclnnTransQuantParamV3", workspaceSize, executor}, scale, offset, roundMode, out);
  });
}
QFUSE_SECOND_PHASE(aclnnTransQuantParamV3)
