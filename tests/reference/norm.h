// Add + normalization in double precision, and the steps that lead from it to codes.
#pragma once

#include "reference/array.h"

namespace reference {

struct NormInputs {
  Array x;
  std::optional<Array> residual{};
  Array gamma;
  std::optional<Array> beta{};
  std::optional<Array> bias{};
  bool rms = false;
  double epsilon = 1e-5;
};

// Rounded to `type`.
Array sum(const NormInputs& inputs, DataType type);

Estimates normalize(const NormInputs& inputs);

// y * scales + zero_points, or y / scales + zero_points.
Estimates rescale(Estimates y, const Array& scales, const std::optional<Array>& zero_points, bool divide);

}  // namespace reference
