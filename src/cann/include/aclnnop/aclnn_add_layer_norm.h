/* Add + LayerNorm. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnAddLayerNormGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                              const aclTensor* beta, const aclTensor* bias, double epsilon,
                                              bool additionalOutput, const aclTensor* yOut, const aclTensor* meanOut,
                                              const aclTensor* rstdOut, const aclTensor* xOut, uint64_t* workspaceSize,
                                              aclOpExecutor** executor);
aclnnStatus aclnnAddLayerNorm(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
