/* Matmul + all-reduce in every mode. Unlike in V3, x1Scale comes first. See docs/matmul_all_reduce.md. */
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

aclnnStatus aclnnQuantMatmulAllReduceV4GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* bias, const aclTensor* x3, const aclTensor* x1Scale,
    const aclTensor* x2Scale, const aclTensor* commQuantScale1, const aclTensor* commQuantScale2, const char* group,
    const char* reduceOp, int64_t commTurn, int64_t streamMode, int64_t groupSize, int64_t commQuantMode,
    const aclTensor* output, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnQuantMatmulAllReduceV4(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
