// Copies and fills, wherever the bytes are. Each returns when its work is done.
#pragma once

#include "ops/processor.h"

namespace qfuse::cann {

// `gpu` is the calling stream's, or null.
void copy_bytes(cuda::Context* gpu, void* to, const void* from, size_t count);
void fill_bytes(cuda::Context* gpu, void* to, int value, size_t count);

}  // namespace qfuse::cann
