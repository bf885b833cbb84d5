/* Add + RMS norm + quantize with a scale for each token. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnAddRmsNormDynamicQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                        const aclTensor* gamma, const aclTensor* smoothScale1,
                                                        const aclTensor* smoothScale2, double epsilon, aclTensor* y1Out,
                                                        aclTensor* y2Out, aclTensor* xOut, aclTensor* scale1Out,
                                                        aclTensor* scale2Out, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor);
aclnnStatus aclnnAddRmsNormDynamicQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
