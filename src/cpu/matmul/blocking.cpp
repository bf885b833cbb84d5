#include "cpu/matmul/blocking.h"

#include <unistd.h>

#include <algorithm>

#include "cpu/matmul/kernels.h"
#include "problem/exchange.h"
#include "problem/quantized.h"

namespace qfuse::cpu {
namespace {

// 0 where the C library cannot tell.
const int64_t kSecondLevelBytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 * kKiB);

// Intel's cores follow a packed panel's four streams faster than they serve prefetches. AMD's do not.
bool hardware_fetches_best() {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

Blocking choose_blocking(const ProductShape& shape, int threads) {
  constexpr int64_t kLeastSplitRows = 24;
  const int64_t pieces = ceil_div(shape.columns, kPieceColumns);
  const int64_t tile_elements = std::min(kMostTileElements, kSecondLevelBytes / 4 / kWordBytes);

  // Each slice of rows reads the weights again, so rows are split only where the columns cannot occupy the threads.
  const int64_t slices_for_threads = std::min(ceil_div(threads, pieces), ceil_div(shape.rows, kLeastSplitRows));
  const int64_t most_rows =
      std::min({kMostTileRows, tile_elements / kPieceColumns, ceil_div(shape.rows, slices_for_threads)});
  const int64_t tile_rows = even_length(shape.rows, most_rows);
  // A wide tile writes its output in long runs, and where the weights run along the columns it reads them so too.
  const int64_t tile_columns =
      std::min({tile_elements / tile_rows / kPieceColumns, kMostTileColumns / kPieceColumns, pieces}) * kPieceColumns;

  const bool short_tile = tile_rows <= 32;
  const int64_t strip_columns = !shape.runs_along_k ? tile_columns : short_tile ? shape.panel_columns : kPieceColumns;
  // Lines that lie a power of two apart share a few cache sets, which hold only so many of them.
  const int64_t slab_depth = !shape.runs_along_k && short_tile ? kBlockSide : shape.block_depth;
  const int64_t window_bytes = kSecondLevelBytes / (short_tile && !shape.packed && shape.runs_along_k ? 4 : 8);
  // Many tasks even out the threads, but each starts with nothing prefetched, which hurts where rows are few.
  const int64_t tasks_per_thread = !short_tile ? 8 : shape.runs_along_k ? 2 : 1;
  // For each line of the weights, making a panel fetches half a time, and so does each tile; a lone tile, once.
  const int64_t half_fetches = std::max<int64_t>(ceil_div(tile_rows, kRegisterRows), 2) + (shape.packed ? 0 : 1);
  const bool whole_windows = tile_rows <= shape.few_rows && (shape.packed || shape.in_lines);
  const bool by_lines = whole_windows && shape.in_lines;
  const int64_t window_depth = round_up(window_bytes * 8 / shape.weight_bits / strip_columns, slab_depth);
  const bool unaided = by_lines || (shape.packed && tile_rows <= kRegisterRows && hardware_fetches_best());
  return {.tile_rows = tile_rows,
          .tile_columns = tile_columns,
          .column_shares = threads == 1 ? 1 : std::min(pieces, threads * tasks_per_thread),
          .strip_columns = strip_columns,
          .window_depth = by_lines ? kMostWindowDepth : std::min(window_depth, kMostWindowDepth),
          .slab_depth = slab_depth,
          .pace = unaided ? 0 : ceil_div(2 * kCacheLine, half_fetches),
          .whole_windows = whole_windows};
}

}  // namespace qfuse::cpu
