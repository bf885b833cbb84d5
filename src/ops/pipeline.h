// The all-reduce that every exchange shares: encode, all-to-all, sum, encode, all-gather, decode, a chunk at a time.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "ops/codec.h"
#include "problem/chunks.h"

namespace qfuse::ops {

// Puts this rank's pieces of a chunk on the wire.
using Produce = FunctionRef<void(const Chunk& chunk, std::byte* wire)>;

// A chunk's output is written only after it has been produced, so the two may share memory.
void reduce_in_chunks(cpu::Context& context, comm::Call& call, const Codec& codec, Produce produce);

}  // namespace qfuse::ops
