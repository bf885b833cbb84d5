// The GPUs' channel. It moves bytes between ranks in one process, by device copies that events order. No kernel waits
// for a peer, so ranks may share a GPU. The ranks meet on the host, through their communicator, and so a peer that
// stalls, leaves or makes another call is found as it is on the CPU.
//
// A rank's slot is its mailbox's outbox, from which each receiver copies its own part. Those copies are on the stream
// that computes, so they cannot overlap its work, and one slot is enough.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "cuda/context.h"
#include "exchange/channel.h"

namespace qfuse::cuda {

class Link final : public exchange::Channel {
 public:
  // Calls `body`, which must finish at least one round, and waits for its work. `inbox` has room for the most that
  // receive() gives; it may be null if the rounds are only delivered.
  static void open(Context& context, comm::Call& call, int64_t slot_bytes, std::byte* inbox,
                   FunctionRef<void(Link&)> body);

  std::byte* acquire() override { return own_->outbox.get(); }
  void post(Parts parts) override;
  // The parts lie one after the other in rank order, so the first one's address is all that a kernel needs.
  const comm::Inbox& receive() override;
  void release() override {}
  void deliver(int64_t bytes, Places places) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override { queue_.copy(to, from, bytes); }

 private:
  Link(Context& context, comm::Call& call, int64_t slot_bytes, std::byte* inbox)
      : Channel({call.rank(), call.size()}, /*overlaps=*/false),
        queue_(context.queue()),
        call_(call),
        own_(context.mailbox(slot_bytes)),
        inbox_(inbox) {}

  void find_peers(uint64_t ticket);
  void meet();
  // Queues this rank's copies from what every rank has queued for its outbox so far. Work queued afterwards finds them
  // done, and may fill the outbox again.
  void trade(Places places);

  Queue& queue_;
  comm::Call& call_;
  std::shared_ptr<Mailbox> own_;
  std::vector<std::shared_ptr<Mailbox>> all_;
  std::byte* inbox_;
  std::vector<Range> incoming_;  // this rank's part of each outbox; empty unless a round is posted
  comm::Inbox received_{};
};

}  // namespace qfuse::cuda
