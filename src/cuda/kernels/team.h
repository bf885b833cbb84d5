// How kernels are written so that they also run on the host.
//
// A kernel is a job: a struct with blocks(), and with run(block, team) for each block below that count. A team is
// the threads of one block, or a part of them. All of its threads must make the same calls to it, and each call but
// meet() shares the indices below `count` among them:
//
//   each(count, body)           calls body(index)
//   largest(count, bits)        the largest uint32_t of bits(index), or 0
//   sum(count, sums)            the Sums of sums(index)
//   split(threads, count, body) calls body(part, index), each part being a team of 1 to 32 threads or the whole block
//   meet()                      waits until the block's threads have all come this far; sum() does so too
//   cache()                     the block's fast memory: as many Floats as the job's cached_vectors() asks for
#pragma once

#include "problem/exchange.h"

#ifdef __CUDACC__
#define QFUSE_HOST_DEVICE __host__ __device__ __forceinline__
#define QFUSE_HOST_DEVICE_RARELY __host__ __device__ __noinline__ inline
#else
#define QFUSE_HOST_DEVICE inline
#define QFUSE_HOST_DEVICE_RARELY inline
#endif

namespace qfuse::cuda {

constexpr int kBlockThreads = 128;
// A thread works on this many neighbours in a row at a time, which in a 16-bit type is the widest load.
constexpr int kLanes = 8;
// In fp32 this stays below the 48 KiB of shared memory that a block gets without asking.
constexpr int64_t kCacheVectors = 1280;

struct Sums {
  double values = 0;
  double squares = 0;

  friend constexpr Sums operator+(Sums a, Sums b) { return {a.values + b.values, a.squares + b.squares}; }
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

template <typename Team, typename Body>
QFUSE_HOST_DEVICE void each_item(int64_t items, int64_t block, const Team& team, const Body& body) {
  const Range own = Range{0, items}.slice(block, kItemsPerBlock);
  team.each(own.size(), [&](int64_t index) { body(own.begin + index); });
}

template <typename Team, typename Body>
QFUSE_HOST_DEVICE void each_vector(const Chunk& area, int64_t block, const Team& team, const Body& body) {
  each_item(vectors_in(area), block, team, [&](int64_t index) { body(vector_at(area, index)); });
}

}  // namespace qfuse::cuda
