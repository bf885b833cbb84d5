/* Dequantize + SwiGLU + quantize. See docs/cann_operators.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnDequantSwigluQuantGetWorkspaceSize(const aclTensor* x, const aclTensor* weightScale,
                                                    const aclTensor* activationScale, const aclTensor* bias,
                                                    const aclTensor* quantScale, const aclTensor* quantOffset,
                                                    const aclTensor* groupIndex, bool activateLeft, char* quantMode,
                                                    const aclTensor* yOut, const aclTensor* scaleOut,
                                                    uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnDequantSwigluQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                    aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
