// NZ (ACL_FORMAT_FRACTAL_NZ): a matrix of bytes stored as strips of 32 columns, each padded to a multiple of 16 rows.
#pragma once

#include "qfuse/view.h"

namespace qfuse::formats {

struct Nz {
  static constexpr int64_t kStripWidth = 32;
  static constexpr int64_t kRowStep = 16;

  int64_t rows;
  int64_t columns;

  [[nodiscard]] constexpr int64_t strips() const { return (columns + kStripWidth - 1) / kStripWidth; }
  [[nodiscard]] constexpr int64_t row_steps() const { return (rows + kRowStep - 1) / kRowStep; }
  [[nodiscard]] constexpr int64_t strip_bytes() const { return row_steps() * kRowStep * kStripWidth; }
  [[nodiscard]] constexpr int64_t bytes() const { return strips() * strip_bytes(); }
  [[nodiscard]] constexpr int64_t offset(int64_t row, int64_t column) const {
    return column / kStripWidth * strip_bytes() + row * kStripWidth + column % kStripWidth;
  }
  [[nodiscard]] Dims storage_shape() const { return {strips(), row_steps(), kRowStep, kStripWidth}; }
};

}  // namespace qfuse::formats
