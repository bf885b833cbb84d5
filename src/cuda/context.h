// What the operators need from a GPU: a queue, and scratch memory. It serves one thread at a time.
#pragma once

#include "core/function_ref.h"
#include "cuda/gpus.h"
#include "cuda/scratch_memory.h"

namespace qfuse::cuda {

// What a part of the scratch memory holds.
enum class Scratch : uint8_t {
  activations,
  weights,
  activation_scales,
  weight_scales,
  extreme_flags,
  block_sums,
  totals,
  largest_values,
  inbox,
  sums,
  exchange_scales,
};

// The parts that one plan needs, one after the other. Each is aligned as an allocation is.
class ScratchLayout {
 public:
  // Makes a part at least this large.
  void need(Scratch part, int64_t bytes);

  [[nodiscard]] int64_t bytes() const;
  // For a part that is needed.
  [[nodiscard]] int64_t offset_of(Scratch part) const;

 private:
  std::array<int64_t, static_cast<size_t>(Scratch::exchange_scales) + 1> sizes_{};
};

// What a rank shows its peers. They share it until their copies are over, so it outlives a rank that fails.
struct Mailbox {
  Memory outbox;
  int64_t bytes;
  std::unique_ptr<Event> filled;
  std::unique_ptr<Event> taken;  // this rank has copied its parts of the others' outboxes
};

class Context {
 public:
  // As in Driver::open_queue. Throws Error if there is no such GPU, or if it is too old.
  Context(int gpu, std::optional<void*> stream);

  [[nodiscard]] Driver& driver() const { return driver_; }
  [[nodiscard]] int gpu() const { return gpu_; }
  [[nodiscard]] int capability() const { return capability_; }
  [[nodiscard]] Queue& queue() const { return *queue_; }

  // This and run() refuse while a CUDA graph is captured.
  void wait() const;
  // Calls `enqueue` and waits for the work, even after a failure: the caller's memory may be gone once this returns.
  void run(FunctionRef<void()> enqueue) const;

  // As in ScratchMemory.
  void reserve(int64_t bytes);
  // For a layout whose bytes were the last to be reserved.
  [[nodiscard]] std::byte* scratch(const ScratchLayout& layout, Scratch part) const;

  // This is kept too, but apart, as peers may hold on to it.
  std::shared_ptr<Mailbox> mailbox(int64_t bytes);
  void discard_mailbox() { mailbox_.reset(); }

 private:
  Driver& driver_;
  int gpu_;
  int capability_;
  std::unique_ptr<Queue> queue_;
  ScratchMemory scratch_memory_;
  std::byte* scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace qfuse::cuda
