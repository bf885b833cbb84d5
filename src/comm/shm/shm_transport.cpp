#include "comm/shm/shm_transport.h"

#include <algorithm>

namespace qfuse::comm {
namespace {

constexpr auto kProbeInterval = std::chrono::milliseconds(200);

class ShmTransport final : public Transport {
 public:
  ShmTransport(std::shared_ptr<Segment> segment, int rank, Patience patience, std::optional<Beacon> beacon)
      : Transport({rank, segment->ranks()}, segment->slot_bytes()),
        segment_(std::move(segment)),
        patience_(std::move(patience)),
        beacon_(std::move(beacon)) {}

  ~ShmTransport() override {
    group_.left |= uint64_t{1} << rank();
    group_.changed.notify();
  }

  std::byte* acquire() override {
    wait_until_all_reach(&RankState::released, posted_ + 1 - Segment::kSlots);
    return segment_->slot(rank(), posted_);
  }

  void post(Parts parts) override {
    own_offsets_[posted_ % Segment::kSlots] = parts(rank()).begin;
    advance(&RankState::posted, ++posted_);
  }

  const Inbox& receive() override {
    wait_until_all_reach(&RankState::posted, released_ + 1);
    const int64_t offset = own_offsets_[released_ % Segment::kSlots];
    for (int sender = 0; sender < size(); ++sender) inbox_[sender] = segment_->slot(sender, released_) + offset;
    return inbox_;
  }

  void release() override { advance(&RankState::released, ++released_); }

  void poll() override {
    check_on([](int /*peer*/) { return true; });
  }

  void flush() override {}

  Error announce(const Error& cause) override {
    interrupt(cause);
    return first_failure();
  }

  // A failure of the group ends every rank's wait, this one's too.
  void interrupt(const Error& cause) noexcept override {
    if (group_.failed != 0) return;
    group_.ranks[rank()].failure = FailureRecord::of(cause);
    int none = 0;
    group_.failed.compare_exchange_strong(none, rank() + 1);
    group_.changed.notify();
  }

 private:
  using Counter = std::atomic<int64_t> RankState::*;

  [[nodiscard]] bool reached(int peer, Counter counter, int64_t count) const {
    return group_.ranks[peer].*counter >= count;
  }
  [[nodiscard]] bool has_left(int peer) const { return (group_.left >> peer & 1) != 0; }
  [[nodiscard]] Error first_failure() const { return group_.ranks.at(group_.failed - 1).failure.error(); }

  [[nodiscard]] bool all_reached(Counter counter, int64_t count) const {
    for (int peer = 0; peer < size(); ++peer) {
      if (!reached(peer, counter, count)) return false;
    }
    return true;
  }

  void advance(Counter counter, int64_t count) {
    group_.ranks[rank()].*counter = count;
    // Only the last to arrive wakes the others, or each round would wake every rank once for every rank.
    if (group_.changed.has_sleepers() && all_reached(counter, count)) group_.changed.notify();
  }

  // A wait that can end well does, even if a faster rank has already failed in its next call.
  void wait_until_all_reach(Counter counter, int64_t count) {
    if (all_reached(counter, count)) return;
    Patience::Wait wait(patience_);
    while (true) {
      const uint64_t left = group_.left;
      try {
        check_on([&](int peer) { return !reached(peer, counter, count); });
        if (wait.is_over()) throw peer_stalled(furthest_behind(), patience_.timeout());
      } catch (const Error&) {
        if (!all_reached(counter, count)) throw;
      }
      group_.changed.wait([&] { return all_reached(counter, count) || group_.failed != 0 || group_.left != left; },
                          std::min(wait.wake_time(), beacon_ ? next_probe_ : kNever));
      if (all_reached(counter, count)) return;
      wait.pulse();
    }
  }

  // `needed` is asked last, when a peer that is gone can no longer change the answer.
  void check_on(FunctionRef<bool(int peer)> needed) {
    if (group_.failed != 0) throw first_failure();
    const bool probe = beacon_ && Clock::now() >= next_probe_;
    if (probe) next_probe_ = Clock::now() + kProbeInterval;
    if (!probe && group_.left == 0) return;
    for (int peer = 0; peer < size(); ++peer) {
      const bool silent = probe && !beacon_->sees(group_.ranks[peer].beacon);
      if ((silent || has_left(peer)) && needed(peer)) throw has_left(peer) ? peer_left(peer) : peer_died(peer);
    }
  }

  // All ranks take the same steps, and none waits for a step that it has not taken itself. So the rank that holds
  // the others up has taken the fewest.
  [[nodiscard]] int furthest_behind() const {
    const auto steps = [](const RankState& state) { return state.posted + state.released; };
    const std::span members(group_.ranks.data(), size());
    return static_cast<int>(std::ranges::min_element(members, {}, steps) - members.begin());
  }

  std::shared_ptr<Segment> segment_;
  GroupState& group_ = segment_->state();
  Patience patience_;
  std::optional<Beacon> beacon_;
  Clock::time_point next_probe_ = Clock::now() + kProbeInterval;
  int64_t posted_ = 0;
  int64_t released_ = 0;
  std::array<int64_t, Segment::kSlots> own_offsets_{};
  Inbox inbox_{};
};

}  // namespace

std::unique_ptr<Transport> shm_transport(std::shared_ptr<Segment> segment, int rank, const Patience& patience,
                                         std::optional<Beacon> beacon) {
  return std::make_unique<ShmTransport>(std::move(segment), rank, patience, std::move(beacon));
}

}  // namespace qfuse::comm
