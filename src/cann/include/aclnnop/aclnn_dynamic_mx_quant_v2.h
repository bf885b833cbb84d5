/* Quantizes to MXFP8 or MXFP4. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnDynamicMxQuantV2GetWorkspaceSize(const aclTensor* x, int64_t axis, char* roundMode, int64_t dstType,
                                                  int64_t blocksize, int64_t scaleAlg, double dstTypeMax,
                                                  const aclTensor* yOut, const aclTensor* mxscaleOut,
                                                  uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnDynamicMxQuantV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
