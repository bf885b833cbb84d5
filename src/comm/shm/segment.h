// The memory that the ranks of one host share. It has no name, so it needs no /dev/shm and goes with its last user.
#pragma once

#include <atomic>

#include "comm/failures.h"
#include "comm/shm/descriptor.h"
#include "comm/transport.h"

namespace qfuse::comm {

// A rank writes only its own. Zeroed bytes are the state at the start.
struct RankState {
  alignas(kCacheLine) std::atomic<int64_t> posted;
  alignas(kCacheLine) std::atomic<int64_t> released;
  alignas(kCacheLine) uint64_t beacon;
  FailureRecord failure;
};

struct GroupState {
  alignas(kCacheLine) Signal changed;
  // 1 + the rank whose record holds the first cause. It is set last, so a death cannot leave half a record.
  alignas(kCacheLine) std::atomic<int> failed;
  std::atomic<uint64_t> left;  // a bit for each rank
  std::array<RankState, kMaxRanks> ranks;
};

class Segment {
 public:
  static constexpr int64_t kSlotBytes = 1 * kMiB;
  // Two more than a rank holds open, so that it need not wait for a peer that is a little behind.
  static constexpr int kSlots = kMostOpenRounds + 2;

  // For threads.
  Segment(int ranks, int64_t slot_bytes) : Segment(ranks, slot_bytes, -1) {}
  // For processes, each of which maps the one file.
  static Descriptor make_file(int ranks);
  Segment(int ranks, const Descriptor& file) : Segment(ranks, kSlotBytes, file.number()) {}

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] int64_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] GroupState& state() const { return *reinterpret_cast<GroupState*>(memory_); }
  [[nodiscard]] std::byte* slot(int rank, int64_t round) const {
    return memory_ + offset_of(int64_t{rank} * kSlots + round % kSlots, slot_bytes_);
  }

 private:
  Segment(int ranks, int64_t slot_bytes, int file);

  // The gap keeps the slots' first lines, which small calls use, out of the same cache sets.
  static int64_t offset_of(int64_t slot, int64_t slot_bytes) {
    constexpr int64_t kGap = 137 * kCacheLine;
    return static_cast<int64_t>(sizeof(GroupState)) + slot * (slot_bytes + kGap);
  }
  static int64_t bytes_for(int ranks, int64_t slot_bytes) { return offset_of(int64_t{ranks} * kSlots, slot_bytes); }

  int ranks_;
  int64_t slot_bytes_;
  std::byte* memory_;
};

}  // namespace qfuse::comm
