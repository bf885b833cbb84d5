/* Matmul + all-reduce with only the weights quantized. See docs/cann_operators.md. */
#pragma once

#include "../acl/acl.h"
#include "../aclnn/aclnn_base.h"
#include "../hccl/hccl.h"

#ifdef __cplusplus
#include <string>
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

aclnnStatus aclnnWeightQuantMatmulAllReduceGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                            const aclTensor* bias, const aclTensor* antiquantScale,
                                                            const aclTensor* antiquantOffset, const aclTensor* x3,
                                                            const char* group, const char* reduceOp, int64_t commTurn,
                                                            int64_t streamMode, int64_t antiquantGroupSize,
                                                            const aclTensor* output, uint64_t* workspaceSize,
                                                            aclOpExecutor** executor);
aclnnStatus aclnnWeightQuantMatmulAllReduce(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                            aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
