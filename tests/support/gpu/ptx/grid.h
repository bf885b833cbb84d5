// Runs a kernel's PTX with whole blocks. A warp's threads go in step, part at branches and join again, and each warp
// runs alone as far as the next barrier. Global memory is the host's.
//
// std::logic_error is thrown for what a GPU might get wrong only now and then:
//
//   two threads use one byte of shared memory, at least one writes it, and no barrier lies between them
//   shared memory is read before it is written, or past its end
//   an address is not a multiple of the access's size
//   only some threads come to a barrier, or to an instruction that names them
#pragma once

#include <optional>
#include <span>

#include "support/gpu/ptx/program.h"

namespace support::ptx {

struct Launch {
  int64_t blocks;
  int threads;
  int64_t shared_bytes;
  std::span<const std::byte> arguments;
  std::optional<int> removed_barrier{};  // counted in the order in which a block first comes to each
};

struct Counts {
  int64_t instructions = 0;  // each that a warp issues counts for all its 32 threads, even for those that sit it out
  int barriers = 0;          // the most different ones that a block came to
};

Counts run(const Program& program, const Launch& launch);

}  // namespace support::ptx
