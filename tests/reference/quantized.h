// Codes with their scales, and the quantizers.
#pragma once

#include "reference/array.h"

namespace reference {

struct Quantized {
  Quantized() = default;
  // With zero codes and scales of 1. MX scales are padded.
  Quantized(const Dims& shape, qfuse::Scheme scheme);

  // Where in `scales` the scale of an element is.
  [[nodiscard]] int64_t group_of(int64_t row, int64_t column) const;
  [[nodiscard]] double scale_at(int64_t row, int64_t column) const { return scales.values[group_of(row, column)]; }

  // For each scale, the largest of the sizes that it covers; NaN if one of them is not finite.
  [[nodiscard]] std::vector<double> largest_in_groups(const std::vector<double>& values) const;
  [[nodiscard]] double scale_for(double largest) const;

  Array codes;
  Array scales;
  Granularity granularity = Granularity::tensor;
};

Quantized quantize(const Array& values, qfuse::Scheme scheme);
Array dequantize(const Quantized& quantized, DataType type);

}  // namespace reference
