/* Add + RMS norm + quantize to MXFP8 or MXFP4. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnAddRmsNormDynamicMxQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                          const aclTensor* gamma, const aclTensor* beta, double epsilon,
                                                          int64_t scaleAlg, char* roundMode, int64_t dstType,
                                                          bool outputRstd, aclTensor* yOut, aclTensor* xOut,
                                                          aclTensor* mxscaleOut, aclTensor* rstdOut,
                                                          uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnAddRmsNormDynamicMxQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                          aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
