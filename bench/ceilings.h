// Loops that do nothing but one part of an operator's work, on OpenMP's threads.
#pragma once

#include "memory.h"
#include "rounds.h"

namespace bench {

// Each call reads the next of `buffers`. No one way of reading is the fastest everywhere, so there are several.
std::vector<Work> read_loops(const std::vector<Memory>& buffers);

// Reads two arrays of `count` 16-bit elements, and writes one of those and one of bytes: with plain stores, and on
// x86 with streaming ones.
std::vector<Work> move_loops(const Memory& first, const Memory& second, const Memory& sum, const Memory& codes,
                             int64_t count);

// The same for any arrays, each of which is as long as the shortest, or a multiple of that.
std::vector<Work> move_loops(const std::vector<Memory>& inputs, const std::vector<Memory>& outputs);

// As many multiplications on registers alone, with AVX-512 VNNI or BF16. Empty if the kernels in use have neither.
Work multiply_loop(bool integer, int64_t multiplications);

}  // namespace bench
