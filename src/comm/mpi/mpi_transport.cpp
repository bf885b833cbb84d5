#include "comm/mpi/mpi_transport.h"

#include <atomic>

#include "core/buffer.h"

namespace qfuse::comm {
namespace {

// Smaller than in shared memory: the link is idle during the first chunk, and the cores during the last.
constexpr int64_t kSlotBytes = 512 * kKiB;
constexpr int kSlots = kMostOpenRounds + 2;
// A test of a socket costs microseconds.
constexpr auto kPollInterval = std::chrono::microseconds(100);

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm parent, const GroupPatience& patience)
      : Transport(membership_in(parent), kSlotBytes),
        patience_(patience.calls),
        channel_(Channel::open(parent, patience.joining)) {
    for (Slot& slot : slots_) {
      slot.sends.fill(MPI_REQUEST_NULL);
      slot.receives.fill(MPI_REQUEST_NULL);
    }
  }

  ~MpiTransport() override {
    channel_->say_last_word(flushed_, nullptr);
    if (!channel_->failure() && posted_ == flushed_) return;
    for (Slot& slot : slots_) {
      for (int peer = 0; peer < size() && !mpi_is_finalized(); ++peer) {
        if (slot.receives[peer] != MPI_REQUEST_NULL) MPI_Cancel(&slot.receives[peer]);
        for (MPI_Request* request : {&slot.sends[peer], &slot.receives[peer]}) {
          if (*request != MPI_REQUEST_NULL) MPI_Request_free(request);
        }
      }
    }
    std::ignore = memory_.release();  // MPI may yet finish a transfer that has begun.
  }

  std::byte* acquire() override {
    Slot& slot = slot_for(posted_);
    wait_for(slot.sends, posted_ - kSlots);
    // Receiving starts now, so that a faster peer's data flows while this rank computes.
    for_each_peer([&](int peer) {
      check(MPI_Irecv(incoming(posted_, peer), static_cast<int>(part_bytes()), MPI_BYTE, peer, Channel::kDataTag,
                      channel_->comm(), &slot.receives[peer]),
            "MPI_Irecv");
    });
    return outgoing(posted_);
  }

  void post(Parts parts) override {
    Slot& slot = slot_for(posted_);
    slot.own_offset = parts(rank()).begin;
    for_each_peer([&](int peer) {
      const Range part = parts(peer);
      check(MPI_Isend(outgoing(posted_) + part.begin, static_cast<int>(part.size()), MPI_BYTE, peer, Channel::kDataTag,
                      channel_->comm(), &slot.sends[peer]),
            "MPI_Isend");
    });
    ++posted_;
  }

  const Inbox& receive() override {
    Slot& slot = slot_for(released_);
    wait_for(slot.receives, released_);
    for_each_peer([&](int peer) { inbox_[peer] = incoming(released_, peer); });
    inbox_[rank()] = outgoing(released_) + slot.own_offset;
    return inbox_;
  }

  void release() override { ++released_; }

  void poll() override {
    throw_if_interrupted();
    if (Clock::now() < next_poll_) return;
    if (mpi_is_finalized()) fail(ErrorCode::unavailable, "MPI was finalised while a communicator was still in use");
    channel_->listen();
    if (channel_->failure()) throw Error(*channel_->failure());
    for_each_peer([&](int peer) {
      if (channel_->left_before(peer, posted_)) throw peer_left(peer);
    });
    next_poll_ = Clock::now() + kPollInterval;
  }

  void flush() override {
    for (int64_t round = std::max<int64_t>(posted_ - kSlots, 0); round < posted_; ++round) {
      wait_for(slot_for(round).sends, round);
    }
    flushed_ = posted_;
    next_poll_ = {};
  }

  Error announce(const Error& cause) override {
    channel_->say_last_word(flushed_, &cause);
    return cause;
  }

  // It calls no MPI function, since MPI may have been started for one thread at a time.
  void interrupt(const Error& cause) noexcept override {
    interruption_ = FailureRecord::of(cause);
    interrupted_ = true;
  }

 private:
  using Requests = std::array<MPI_Request, kMaxRanks>;
  struct Slot {
    Requests sends;
    Requests receives;
    int64_t own_offset;
  };

  Slot& slot_for(int64_t round) { return slots_[round % kSlots]; }
  std::byte* outgoing(int64_t round) { return memory_->data() + round % kSlots * 2 * kSlotBytes; }
  std::byte* incoming(int64_t round, int peer) { return outgoing(round) + kSlotBytes + peer * part_bytes(); }

  // Each rank starts with another peer, so that no link is everybody's first.
  template <typename Body>
  void for_each_peer(const Body& body) {
    for (int step = 1; step < size(); ++step) body((rank() + step) % size());
  }

  void throw_if_interrupted() const {
    if (interrupted_) throw interruption_.error();
  }

  void wait_for(Requests& requests, int64_t round) {
    int peer = 0;
    const auto all_complete = [&] {
      while (peer < size() && is_complete(requests[peer])) ++peer;
      if (peer == size()) return true;
      throw_if_interrupted();
      channel_->listen();
      if (channel_->left_before(peer, round)) throw peer_left(peer);
      // A rank that failed in a later call had done its part of this one, whose messages may still be on their way.
      if (channel_->failed_before(round)) throw Error(*channel_->failure());
      return false;
    };
    if (!wait_polling(all_complete, patience_)) throw peer_stalled(peer, patience_.timeout());
  }

  Patience patience_;
  std::unique_ptr<Buffer> memory_ = std::make_unique<Buffer>(2 * kSlotBytes * kSlots);
  Channel::Owner channel_;
  std::array<Slot, kSlots> slots_{};
  int64_t posted_ = 0;
  int64_t released_ = 0;
  int64_t flushed_ = 0;
  Clock::time_point next_poll_;
  Inbox inbox_{};
  std::atomic<bool> interrupted_ = false;
  FailureRecord interruption_{};
};

}  // namespace

std::unique_ptr<Transport> mpi_transport(MPI_Comm parent, const GroupPatience& patience) {
  return std::make_unique<MpiTransport>(parent, patience);
}

}  // namespace qfuse::comm
