// Memory that one queue's work uses again and again.
#pragma once

#include "cuda/driver.h"

namespace qfuse::cuda {

// A CUDA graph keeps the addresses that were captured, and may run at any time and on any stream. So each capture gets
// memory of its own, which lasts as long as the graph does.
class ScratchMemory {
 public:
  ScratchMemory(Driver& driver, int gpu, Queue& queue) : driver_(driver), gpu_(gpu), queue_(queue) {}

  // For the work that is queued next. If it has to grow, it loses its contents, and outside a capture waits.
  std::byte* reserve(int64_t bytes) {
    if (const std::optional<uint64_t> capture = queue_.capture()) {
      if (capture != capture_) captured_ = {};
      capture_ = capture;
      if (bytes > captured_.bytes) queue_.give_to_graph(replace(captured_, bytes));
      return captured_.start;
    }
    if (bytes > usual_.bytes) {
      queue_.synchronize();
      memory_.reset();
      memory_ = replace(usual_, bytes);
    }
    return usual_.start;
  }

 private:
  struct Block {
    std::byte* start = nullptr;
    int64_t bytes = 0;
  };

  // With room to spare, or calls that grow by a row at a time would each allocate.
  Memory replace(Block& block, int64_t least) {
    const int64_t bytes = std::max(least, block.bytes + std::min(block.bytes, 64 * kMiB));
    block = {};
    Memory memory = driver_.allocate(gpu_, bytes);
    block = {memory.get(), bytes};
    return memory;
  }

  Driver& driver_;
  int gpu_;
  Queue& queue_;
  Memory memory_;
  Block usual_;
  std::optional<uint64_t> capture_;
  Block captured_;
};

}  // namespace qfuse::cuda
