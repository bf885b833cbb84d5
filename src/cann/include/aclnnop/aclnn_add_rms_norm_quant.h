/* Add + RMS norm + quantize with given scales. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnAddRmsNormQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                 const aclTensor* scales1, const aclTensor* scales2,
                                                 const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                 int64_t axis, double epsilon, bool divMode, aclTensor* y1Out,
                                                 aclTensor* y2Out, aclTensor* xOut, uint64_t* workspaceSize,
                                                 aclOpExecutor** executor);
aclnnStatus aclnnAddRmsNormQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
