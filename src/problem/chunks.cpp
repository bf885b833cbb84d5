#include "problem/chunks.h"

namespace qfuse {

ChunkPlan::ChunkPlan(int64_t rows, int64_t columns, int64_t most_pieces) : whole_{{0, rows}, {0, columns}} {
  // Each band reads all the weights, so a band should be tall enough to repay that.
  constexpr int64_t kGoodBandRows = 512;
  const int64_t per_row = whole_.pieces_per_row();
  band_rows_ = even_length(rows, std::min(std::max(kGoodBandRows, most_pieces / per_row), most_pieces));
  width_ = even_length(per_row, most_pieces / band_rows_) * kPieceColumns;
  per_band_ = ceil_div(columns, width_);
}

}  // namespace qfuse
