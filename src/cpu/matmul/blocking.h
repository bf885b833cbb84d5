// How a product is cut among threads and fitted to the caches. No choice made here changes a result.
//
// As in BLIS, the product is a nest of loops, each of which keeps one thing in one level of the memory. Two things
// differ. The weights are never decoded beyond the panel at hand, since reading them in 8 or 4 bits is the point. And
// a tile of totals stays in the cache through all of k, so that it can be rescaled and handed on while it is there.
//
//   for each pass of rows                        the activations are packed once, for all threads
//     for each task, on any thread:              mc rows by a share of the columns
//       for each tile of nc columns              its totals stay in the second-level cache
//         for each strip of ns columns
//           for each window of kw along k        meanwhile the next window's weights are prefetched
//             for each step of kc along k        these activations stay in the first-level cache
//               for each panel of nr columns     one job; the kernel covers it with register tiles of mr rows
//         rescale the tile's rows, and hand them to the sink
//
//                              |<-------------- nc -------------->|
//                              |<----- ns ----->|
//                              |<nr>|
//                              +----+----+------+-----------------+ -    -
//                              |job |    |      |                 | kc   |
//                   weights    +----+----+------+                 | -    kw
//                   (k x n)    |     window     |                 |      |
//                              +----------------+   next strip    |      -
//                              |  next window   |                 |
//          |<kc>|              +----------------+-----------------+
//     -    +----+---------+    +----+-----------------------------+
//     mr   |    |         |    |    | register tile               |
//     -    +----+         |    +----+                             |
//     mc   | activations  |    |          tile of totals          |
//     -    +--------------+    +----------------------------------+
//
// Strips and windows exist for the weights' sake. Memory is fast only when it is read in long runs, so a strip is
// narrow where the weights run along k, and as wide as the tile where they run along n. A window is as much of a strip
// as can be fetched ahead without pushing the totals out of the cache.
//
// With few rows the arithmetic is light and the weights' stream is everything. Then one job takes a whole window, if
// the kernel can read the weights where they are.
#pragma once

#include "cpu/matmul/kernels.h"

namespace qfuse::cpu {

// The limits by which the driver sizes its scratch memory.
constexpr int64_t kMaxMc = 512;
constexpr int64_t kMaxNc = 2048;
constexpr int64_t kMaxTileElements = 64 * kKiB;
constexpr int64_t kMaxKw = 16 * kKiB;

// Tiles and shares start at multiples of this many columns.
constexpr int64_t kColumnStep = 128;

// Up to about here, reading the weights takes longer than multiplying them.
constexpr int64_t kMostMemoryBoundRows = 32;

enum class WeightOrder : uint8_t {
  packed,
  nk,         // each column is one run of memory
  nk_strips,  // long runs along k that no kernel reads in place: NZ format, or codes that must be decoded
  kn,         // the long runs are along n
};

struct ProductShape {
  int64_t m;  // the rows of one pass
  int64_t k;
  int64_t n;
  int weight_bits;
  WeightOrder order;
};

struct Processor {
  int64_t l2_bytes;
  // Intel's cores follow a panel's streams faster than they serve prefetch instructions. AMD's do not.
  bool follows_streams;
  // AMD's read memory as fast with a non-temporal prefetch. Intel's are reported not to.
  bool reads_past_caches = false;
};

const Processor& this_processor();

struct Blocking {
  int64_t mc;
  int64_t nc;             // a multiple of kColumnStep and of ns
  int64_t ns;             // a multiple of nr
  int64_t kw;             // a multiple of kc
  int64_t kc;             // divides the kernel's
  int64_t column_shares;  // the tasks for each mc rows
  int64_t prefetch_pace;  // as in Prefetcher; 0 leaves the fetching to the kernel or the hardware
  bool whole_windows;     // one job takes all of a window; then a strip is one panel
};

// The most threads that a product of this shape keeps busy for long enough to repay waking them.
int threads_worth_using(const ProductShape& shape);

Blocking choose_blocking(const ProductShape& shape, const MatmulKernel& kernel, const Processor& processor,
                         int threads);

}  // namespace qfuse::cpu
