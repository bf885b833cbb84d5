// What the operators need from a GPU: a queue, and scratch memory. It serves one thread at a time.
#pragma once

#include "core/function_ref.h"
#include "cuda/gpus.h"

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
  inbox,
  brief,  // anything that is used up before the next request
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

  // Calls `enqueue` and waits for the work, even after a failure: the caller's memory may be gone once this returns.
  void run(FunctionRef<void()> enqueue) const;

  // These are kept between calls. Growing one discards its contents.
  std::byte* scratch(Scratch part, int64_t bytes);
  std::shared_ptr<Mailbox> mailbox(int64_t bytes);
  void discard_mailbox() { mailbox_.reset(); }

 private:
  struct Part {
    Memory memory;
    int64_t bytes = 0;
  };

  Driver& driver_;
  int gpu_;
  int capability_;
  std::unique_ptr<Queue> queue_;
  std::array<Part, static_cast<size_t>(Scratch::brief) + 1> scratch_;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace qfuse::cuda
