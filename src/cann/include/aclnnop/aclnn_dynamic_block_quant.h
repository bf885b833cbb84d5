/* Quantizes with a scale for each block. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnDynamicBlockQuantGetWorkspaceSize(const aclTensor* x, double minScale, char* roundMode,
                                                   int64_t dstType, int64_t rowBlockSize, int64_t colBlockSize,
                                                   const aclTensor* yOut, const aclTensor* scaleOut,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnDynamicBlockQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
