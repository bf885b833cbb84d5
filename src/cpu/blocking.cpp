#include "cpu/blocking.h"

#include <algorithm>

#include "problem/exchange.h"

namespace qfuse::cpu {

Blocking choose_blocking(int64_t rows, int64_t columns, int64_t block_depth, bool weights_run_along_k, int threads) {
  constexpr int64_t kLeastSplitRows = 24;
  constexpr int64_t kWindowBytes = 128 * kKiB;
  const int64_t pieces = ceil_div(columns, kPieceColumns);

  // Each slice of rows packs the weights again, so rows are split only where the columns cannot occupy the threads.
  const int64_t slices_for_threads = std::min(ceil_div(threads, pieces), ceil_div(rows, kLeastSplitRows));
  const int64_t tile_rows = even_length(rows, std::min(kMostTileRows, ceil_div(rows, slices_for_threads)));

  // Where memory runs along the columns, only a wide tile reads it in long stretches.
  const int64_t widest = std::min(kMostTileElements / tile_rows / kPieceColumns * kPieceColumns, kMostTileColumns);
  const int64_t tile_columns = weights_run_along_k ? kPieceColumns : std::min(widest, pieces * kPieceColumns);

  // Many tasks even out the threads, but each starts with nothing prefetched, which hurts where rows are few.
  const int64_t tasks_per_thread = tile_rows >= 128 ? 16 : 4;
  return {.tile_rows = tile_rows,
          .tile_columns = tile_columns,
          .column_shares = threads == 1 ? 1 : std::min(pieces, threads * tasks_per_thread),
          .window_depth = round_up(kWindowBytes / tile_columns, block_depth)};
}

}  // namespace qfuse::cpu
