// How a product is cut among threads and fitted to the caches. No choice made here changes a result.
#pragma once

#include "core/sizes.h"

namespace qfuse::cpu {

// A tile's totals stay in the second-level cache while k goes by.
constexpr int64_t kMostTileElements = 64 * kKiB;
constexpr int64_t kMostTileColumns = 1024;
constexpr int64_t kMostTileRows = 512;

struct Blocking {
  int64_t tile_rows;
  int64_t tile_columns;   // a multiple of kPieceColumns
  int64_t column_shares;  // a task is tile_rows rows by one of these shares of the columns
  int64_t window_depth;   // the weights of a tile's columns are prefetched this far along k at a time
};

Blocking choose_blocking(int64_t rows, int64_t columns, int64_t block_depth, bool weights_run_along_k, int threads);

}  // namespace qfuse::cpu
