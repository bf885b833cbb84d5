/* Matmul + all-reduce in fp16 or bf16. See docs/cann_operators.md. */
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

aclnnStatus aclnnMatmulAllReduceGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                 const char* group, const char* reduceOp, int64_t commTurn,
                                                 int64_t streamMode, const aclTensor* output, uint64_t* workspaceSize,
                                                 aclOpExecutor** executor);
aclnnStatus aclnnMatmulAllReduce(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
