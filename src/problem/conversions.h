// CANN's two helper operators, after their arguments have been checked.
#pragma once

#include "core/matrix.h"
#include "formats/nz.h"
#include "formats/packed_scale.h"

namespace qfuse {

// Each matrix is one row of `count`.
struct ScalePackingProblem {
  int64_t count = 0;
  Matrix scales;
  Matrix offsets;  // optional
  Matrix words;
  formats::PackedScale::Rounding rounding{};
};

// The result replaces the source, from its first byte on.
struct NzConversionProblem {
  Matrix source;
  formats::Nz nz{};
  std::byte* workspace = nullptr;  // holds the result until all of the source has been read
};

}  // namespace qfuse
