// How a back end moves bytes between ranks, for the length of one call.
//
// It works in rounds, as comm::Transport does: every rank fills a slot and posts it, and then gets its part of every
// rank's slot. The addresses are the back end's own, so the host may be unable to read them, and a step may only be
// queued, as long as it takes effect in order with the back end's other work. Any function may throw an Error that
// names the rank at fault.
#pragma once

#include "comm/transport.h"

namespace qfuse::exchange {

class Channel {
 public:
  // The bytes of the sender's slot that are meant for the receiver. All ranks must give the same answers, and a
  // receiver's part must begin at the same offset for all senders.
  using Parts = FunctionRef<Range(int sender, int receiver)>;
  // Where a sender's part should go; null if it is not wanted.
  using Places = FunctionRef<std::byte*(int sender)>;

  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  [[nodiscard]] int rank() const { return member_.rank; }
  [[nodiscard]] int size() const { return member_.size; }
  // If so, bytes travel while the rank computes, and up to comm::kMostOpenRounds may be posted before the first is
  // released. If not, each round must be released before the next is posted.
  [[nodiscard]] bool overlaps() const { return overlaps_; }

  // The next round's slot. It may be filled while an earlier round is held, between receive() and release().
  virtual std::byte* acquire() = 0;
  virtual void post(Parts parts) = 0;
  // The parts of the oldest round that has not been released. They last until it is.
  virtual const comm::Inbox& receive() = 0;
  virtual void release() = 0;
  // Takes the place of those two where the parts are only to be copied. Each that is wanted has `bytes`.
  virtual void deliver(int64_t bytes, Places places) = 0;

  // Within this rank, as from the caller's memory to a slot.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;

 protected:
  Channel(comm::Membership member, bool overlaps) : member_(member), overlaps_(overlaps) {}
  ~Channel() = default;

 private:
  comm::Membership member_;
  bool overlaps_;
};

}  // namespace qfuse::exchange
