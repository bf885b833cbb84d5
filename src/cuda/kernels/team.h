// How kernels are written.
//
// A kernel is a job: a struct with blocks(), and with run(block) for each block below that count. A block has
// kBlockThreads threads and kSlotsBytes of shared memory, unless the job has threads() and kMostThreads, or
// shared_bytes().
#pragma once

#include <bit>

#include "cuda/kernels/instructions.h"
#include "problem/exchange.h"

namespace qfuse::cuda {

constexpr int kBlockThreads = 128;
// A thread works on this many neighbours in a row at a time, which in a 16-bit type is the widest load.
constexpr int kLanes = 8;

// Shared memory starts with slots, in each of which a block's warps can leave a value each.
constexpr int kSlotBytes = 256;
constexpr int kSlotsBytes = 4 * kSlotBytes;

// For a whole warp, whose threads all get the same sum.
template <int kDistance = kWarpThreads / 2, typename T>
QFUSE_DEVICE T sum_in_warp(T own) {
  auto words = std::bit_cast<std::array<float, sizeof(T) / 4>>(own);
  for (float& word : words) word = shuffled<kDistance>(word);
  own = own + std::bit_cast<T>(words);
  if constexpr (kDistance > 1) own = sum_in_warp<kDistance / 2>(own);
  return own;
}

// Leaves each warp's value in a slot, for all of the block's threads. The slot is in use until the next barrier.
template <typename T>
QFUSE_DEVICE const T* of_each_warp(int slot, T of_warp) {
  T* const values = reinterpret_cast<T*>(shared_memory() + slot * kSlotBytes);
  if (thread_index() % kWarpThreads == 0) values[thread_index() / kWarpThreads] = of_warp;
  barrier();
  return values;
}

template <typename T>
QFUSE_DEVICE T sum_in_block(int slot, T own) {
  const T* const values = of_each_warp(slot, sum_in_warp(own));
  T total = values[0];
  QFUSE_ROLLED
  for (uint32_t warp = 1; warp < block_threads() / kWarpThreads; ++warp) total = total + values[warp];
  return total;
}

QFUSE_DEVICE uint32_t largest_in_block(int slot, uint32_t own) {
  const uint32_t* const values = of_each_warp(slot, largest_in_warp(own, kWholeWarp));
  return largest_in_warp(values[std::min(thread_index() % kWarpThreads, block_threads() / kWarpThreads - 1)],
                         kWholeWarp);
}

template <typename T>
struct SumsOf {
  T values = 0;
  T squares = 0;

  friend constexpr SumsOf operator+(SumsOf a, SumsOf b) { return {a.values + b.values, a.squares + b.squares}; }
};
using Sums = SumsOf<double>;

// The threads of a block, or a power of two of a warp's. All of them must make the same calls, each of which shares the
// indices below `count` among them.
class Team {
 public:
  QFUSE_DEVICE explicit Team(int threads = kBlockThreads) : threads_(threads) {}

  template <typename Body>
  QFUSE_DEVICE void each(int64_t count, const Body& body) const {
    QFUSE_ROLLED
    for (int64_t index = thread_index() & (threads_ - 1); index < count; index += threads_) body(index);
  }

  // For a block. Calls body(part, index), each part being a team of this many threads.
  template <typename Body>
  QFUSE_DEVICE void split(int threads, int64_t count, const Body& body) const {
    QFUSE_ROLLED
    for (int64_t index = thread_index() / threads; index < count; index += kBlockThreads / threads)
      body(Team(threads), index);
  }

  // The largest of bits(index), or 0.
  template <typename Body>
  [[nodiscard]] QFUSE_DEVICE uint32_t largest(int64_t count, const Body& bits) const {
    uint32_t own = 0;
    each(count, [&](int64_t index) { own = std::max(own, bits(index)); });
    if (threads_ == kBlockThreads) return with_slot_free(largest_in_block(0, own));
    const uint32_t first_lane = thread_index() % kWarpThreads & ~(threads_ - 1);
    return largest_in_warp(own, kWholeWarp >> (kWarpThreads - threads_) << first_lane);
  }

  // For a block.
  template <typename Body>
  [[nodiscard]] QFUSE_DEVICE Sums sum(int64_t count, const Body& sums) const {
    Sums own;
    each(count, [&](int64_t index) { own = own + sums(index); });
    return with_slot_free(sum_in_block(0, own));
  }

 private:
  template <typename T>
  static QFUSE_DEVICE T with_slot_free(T result) {
    barrier();
    return result;
  }

  int threads_;
};

// Where a vector lies. Lanes from `count` on are past the end of the row.
struct Place {
  int64_t row;
  int64_t column;
  int count;
};

constexpr int64_t vectors_per_row(const Chunk& area) { return ceil_div(area.columns.size(), kLanes); }
constexpr int64_t vectors_in(const Chunk& area) { return area.rows.size() * vectors_per_row(area); }

constexpr Place vector_in_row(int64_t row, Range columns, int64_t index) {
  const Range lanes = columns.slice(index, kLanes);
  return {row, lanes.begin, static_cast<int>(lanes.size())};
}

constexpr Place vector_at(const Chunk& area, int64_t index) {
  const int64_t row = area.rows.size() == 1 ? 0 : index / vectors_per_row(area);
  return vector_in_row(area.rows.begin + row, area.columns, index - row * vectors_per_row(area));
}

// For jobs whose items need nothing from each other.
constexpr int64_t kItemsPerBlock = int64_t{2} * kBlockThreads;

constexpr int64_t blocks_for(int64_t items) { return ceil_div(items, kItemsPerBlock); }

template <typename Body>
QFUSE_DEVICE void each_item(int64_t items, int64_t block, const Body& body) {
  const Range own = Range{0, items}.slice(block, kItemsPerBlock);
  Team().each(own.size(), [&](int64_t index) { body(own.begin + index); });
}

template <typename Body>
QFUSE_DEVICE void each_vector(const Chunk& area, int64_t block, const Body& body) {
  each_item(vectors_in(area), block, [&](int64_t index) { body(vector_at(area, index)); });
}

}  // namespace qfuse::cuda
