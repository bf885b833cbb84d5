// Codes with their scales, after a door has checked them.
#pragma once

#include "core/matrix.h"

namespace qfuse {

constexpr int64_t kBlockSide = 128;
constexpr int64_t kMxDepth = 32;
constexpr int64_t kAllRows = INT64_MAX;

// One scale for each group: `depth` elements along a row, in `rows_covered` rows.
struct GroupScales {
  Matrix values;      // a row for each block of rows, and a column for each group
  int64_t depth = 0;  // 0 for all of the row
  int64_t rows_covered = 1;
  int64_t batch_rows = 1;  // blocks of rows start anew in each batch

  constexpr explicit operator bool() const { return static_cast<bool>(values); }
  [[nodiscard]] constexpr bool whole_tensor() const { return rows_covered == kAllRows; }
  [[nodiscard]] constexpr bool mx() const { return depth == kMxDepth; }

  [[nodiscard]] constexpr Range groups_of(Range columns) const {
    return depth == 0 ? Range{0, 1} : Range{columns.begin / depth, ceil_div(columns.end, depth)};
  }

  [[nodiscard]] constexpr int64_t blocks_per_batch() const { return ceil_div(batch_rows, rows_covered); }

  [[nodiscard]] constexpr int64_t block_of(int64_t row) const {
    return rows_covered == 1 ? row
           : whole_tensor()  ? 0
                             : row / batch_rows * blocks_per_batch() + row % batch_rows / rows_covered;
  }

  [[nodiscard]] constexpr Range rows_of(int64_t block) const {
    const int64_t first = block / blocks_per_batch() * batch_rows;
    return Range{first, first + batch_rows}.slice(block % blocks_per_batch(), rows_covered);
  }
};

struct QuantizedMatrix {
  Matrix codes;
  GroupScales scales;
  bool padded = false;  // a row of MX scales ends in one that covers nothing
};

// From values to codes and scales, or back.
struct QuantizeProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  Matrix values;
  QuantizedMatrix quantized;
};

}  // namespace qfuse
