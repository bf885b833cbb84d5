// Codes with their scales, after a door has checked them.
#pragma once

#include "core/matrix.h"

namespace qfuse {

constexpr int64_t kBlockSide = 128;
constexpr int64_t kMxDepth = 32;
constexpr int64_t kAllRows = INT64_MAX;
constexpr int64_t kWholeRow = 0;

// What one scale is, and what it covers. That is its group: `depth` elements along k, in each of `rows` rows.
struct ScaleFormat {
  DataType type = DataType::float32;
  int64_t rows = 1;
  int64_t depth = kWholeRow;
  bool zero_points = false;  // each scale has an int8 one, which is taken off the codes

  [[nodiscard]] constexpr bool whole_tensor() const { return rows == kAllRows; }
  // Such scales change along k, so a matmul must apply them inside its sum.
  [[nodiscard]] constexpr bool grouped() const { return depth != kWholeRow; }
  // An E8M0 scale is only an exponent.
  [[nodiscard]] constexpr bool exponents() const { return type == DataType::e8m0; }

  friend constexpr bool operator==(ScaleFormat, ScaleFormat) = default;
};

constexpr ScaleFormat kMxScales{DataType::e8m0, 1, kMxDepth};

// The scales of a matrix of codes.
struct GroupScales {
  Matrix values;  // a row for each block of format.rows rows, and a column for each group along k
  ScaleFormat format{};
  int64_t batch_rows = 1;  // blocks of rows start anew in each batch

  constexpr explicit operator bool() const { return static_cast<bool>(values); }

  [[nodiscard]] constexpr Range groups_of(Range columns) const {
    return format.grouped() ? Range{columns.begin / format.depth, ceil_div(columns.end, format.depth)} : Range{0, 1};
  }

  [[nodiscard]] constexpr int64_t blocks_per_batch() const { return ceil_div(batch_rows, format.rows); }

  [[nodiscard]] constexpr int64_t block_of(int64_t row) const {
    if (format.rows == 1) return row;
    return format.whole_tensor() ? 0 : row / batch_rows * blocks_per_batch() + row % batch_rows / format.rows;
  }

  [[nodiscard]] constexpr Range rows_of(int64_t block) const {
    const int64_t first = block / blocks_per_batch() * batch_rows;
    return Range{first, first + batch_rows}.slice(block % blocks_per_batch(), format.rows);
  }
};

struct QuantizedMatrix {
  Matrix codes;
  GroupScales scales;
  bool padded = false;  // a row of MX scales ends in one that covers nothing
  bool rotated = false;
  // For a quantizer.
  bool ceil = false;  // MX scales are rounded up
  float top = 127;    // a float scale takes its group's largest size to this; for int4, 0 asks for the search

  // As in Matrix, where no scale covers more than a row.
  [[nodiscard]] constexpr QuantizedMatrix from_row(int64_t row) const {
    QuantizedMatrix moved = *this;
    moved.codes = codes.from_row(row);
    moved.scales.values = scales.values.from_row(row);
    return moved;
  }
};

// From values to codes and scales, and below that the way back.
struct QuantizeProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  Matrix values;
  QuantizedMatrix quantized;
  Matrix zero_points{};  // laid out as the scales are, if their format has them
};

struct DequantizeProblem : QuantizeProblem {};

}  // namespace qfuse
