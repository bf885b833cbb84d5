/* Add + RMS norm + quantize each token, with beta and a mask. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnAddRmsNormDynamicQuantV2GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                          const aclTensor* gamma, const aclTensor* smoothScale1,
                                                          const aclTensor* smoothScale2, const aclTensor* beta,
                                                          double epsilon, const aclBoolArray* outputMask,
                                                          aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                          aclTensor* scale1Out, aclTensor* scale2Out,
                                                          uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnAddRmsNormDynamicQuantV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                          aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
