// How a result is cut so that it passes through buffers of a fixed size. The cut depends only on values that all
// ranks have compared.
#pragma once

#include <algorithm>

#include "problem/exchange.h"

namespace qfuse {

// A rectangle of the result. In a buffer its pieces follow each other row by row.
struct Chunk {
  Range rows;
  Range columns;  // starts at a multiple of kPieceColumns

  [[nodiscard]] constexpr int64_t pieces_per_row() const { return ceil_div(columns.size(), kPieceColumns); }
  [[nodiscard]] constexpr Range pieces() const { return {0, rows.size() * pieces_per_row()}; }
  [[nodiscard]] Range owned_by(int rank, int ranks) const { return pieces().share(rank, ranks); }
  [[nodiscard]] constexpr int64_t piece_at(int64_t row, int64_t column) const {
    return (row - rows.begin) * pieces_per_row() + (column - columns.begin) / kPieceColumns;
  }
  [[nodiscard]] constexpr Chunk piece(int64_t index) const {
    return {rows.slice(index / pieces_per_row(), 1), columns.slice(index % pieces_per_row(), kPieceColumns)};
  }

  // Calls `visit(first_piece, row, columns)` for runs of at most `most` of these pieces, each within one row.
  template <typename Visit>
  void for_each_run(Range some, int64_t most, const Visit& visit) const {
    const int64_t per_row = pieces_per_row();
    int64_t row = rows.begin + some.begin / per_row;
    int64_t in_row = some.begin % per_row;
    for (int64_t piece = some.begin; piece < some.end;) {
      const int64_t count = std::min({most, some.end - piece, per_row - in_row});
      const int64_t column = columns.begin + in_row * kPieceColumns;
      visit(piece, row, Range{column, std::min(column + count * kPieceColumns, columns.end)});
      piece += count;
      in_row += count;
      if (in_row == per_row) {
        in_row = 0;
        ++row;
      }
    }
  }
};

// Chunks go across one band of rows and then on to the next, so that a band's activations are packed once.
class ChunkPlan {
 public:
  ChunkPlan(int64_t rows, int64_t columns, int64_t most_pieces);

  [[nodiscard]] int64_t count() const { return ceil_div(whole_.rows.size(), band_rows_) * per_band_; }
  Chunk operator[](int64_t index) const {
    return {whole_.rows.slice(index / per_band_, band_rows_), whole_.columns.slice(index % per_band_, width_)};
  }

 private:
  Chunk whole_;
  int64_t band_rows_;
  int64_t width_;
  int64_t per_band_;
};

}  // namespace qfuse
