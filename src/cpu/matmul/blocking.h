// How a product is cut among threads and fitted to the caches. No choice made here changes a result.
//
// A task is some rows by a share of the columns. It finishes a tile of totals at a time. A tile is made strip by strip,
// a strip window by window along k, and a window slab by slab, with one panel after the other in each slab. For few
// rows, a kernel takes all of a window at once where it can read the weights in place.
#pragma once

#include "core/sizes.h"

namespace qfuse::cpu {

// A tile's totals stay in the second-level cache while k goes by.
constexpr int64_t kMostTileElements = 64 * kKiB;
constexpr int64_t kMostTileColumns = 2048;
constexpr int64_t kMostTileRows = 512;
// A panel's scales for one window are at hand together.
constexpr int64_t kMostWindowDepth = 16 * kKiB;

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t block_depth;
  int64_t few_rows;  // as in ProductKernels
  int64_t panel_columns;
  int weight_bits;
  bool packed;
  bool in_lines;      // a kernel can read the weights as given
  bool runs_along_k;  // of the weights' memory
};

struct Blocking {
  int64_t tile_rows;
  int64_t tile_columns;  // a multiple of kPieceColumns and of strip_columns
  int64_t column_shares;
  int64_t strip_columns;
  int64_t window_depth;  // the next window's weights are prefetched during this one
  int64_t slab_depth;    // divides the block's depth and the window's
  int64_t pace;          // as in Prefetcher; 0 leaves fetching to the kernel or the hardware
  bool whole_windows;
};

Blocking choose_blocking(const ProductShape& shape, int threads);

}  // namespace qfuse::cpu
