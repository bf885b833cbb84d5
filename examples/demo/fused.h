// The end of an MLP: a projection over two ranks, and the next block's add + LayerNorm + quantize.
#pragma once

#include "gpt2.h"

// Prints the time of the two calls, and of the one that joins them. The block's weight serves transposed.
void report_fused_call(const Block& block);
