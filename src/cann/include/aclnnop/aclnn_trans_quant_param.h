/* Packs scales on the host. See docs/formats.md. */
#pragma once

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The result comes from malloc, and the caller frees it. */
aclnnStatus aclnnTransQuantParam(const float* scaleArray, uint64_t scaleSize, const float* offsetArray,
                                 uint64_t offsetSize, uint64_t** quantParam, uint64_t* quantParamSize);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
