// Moves bytes between the GPUs of ranks in one process, by device copies that events order. No kernel waits for a
// peer, so ranks may share a GPU. The ranks meet on the host, through their communicator, and so a peer that stalls,
// leaves or makes another call is found as it is on the CPU.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "cuda/context.h"

namespace qfuse::cuda {

// Some bytes of a sender's outbox, and where this rank wants them.
struct Transfer {
  Range bytes{};
  std::byte* to = nullptr;
};

class Link {
 public:
  // Calls `body`, which must trade at least once, and waits for its work. Without a call the rank is alone.
  static void open(Context& context, comm::Call* call, int64_t outbox_bytes, FunctionRef<void(Link&)> body);

  [[nodiscard]] int rank() const { return call_ == nullptr ? 0 : call_->rank(); }
  [[nodiscard]] int size() const { return call_ == nullptr ? 1 : call_->size(); }
  [[nodiscard]] std::byte* outbox() const { return own_->outbox.get(); }

  // Queues this rank's copies from what every rank has queued for its outbox so far. Work queued afterwards finds them
  // done, and may fill the outbox again.
  void trade(FunctionRef<Transfer(int sender)> from);

 private:
  Link(Context& context, comm::Call* call, int64_t outbox_bytes)
      : queue_(context.queue()), call_(call), own_(context.mailbox(outbox_bytes)) {}

  void find_peers(uint64_t ticket);
  void meet();

  Queue& queue_;
  comm::Call* call_;
  std::shared_ptr<Mailbox> own_;
  std::vector<std::shared_ptr<Mailbox>> all_;
};

}  // namespace qfuse::cuda
