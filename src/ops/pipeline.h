// The all-reduce that every exchange shares: encode, all-to-all, sum, encode, all-gather, decode, a chunk at a time.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "ops/codec.h"
#include "problem/chunks.h"

namespace qfuse::ops {

// Puts this rank's values for a chunk on the wire. It may leave out the pieces in `unread`.
using Produce = FunctionRef<void(const Chunk& chunk, Range unread, std::byte* wire)>;

// With `own_values`, a plain exchange's dense input, the pieces that stay on this rank are read from there.
// A chunk's output is written only after it has been produced, so the two may share memory.
void reduce_in_chunks(cpu::Context& context, comm::Call& call, const Codec& codec, Produce produce,
                      const Matrix& own_values = {});

}  // namespace qfuse::ops
