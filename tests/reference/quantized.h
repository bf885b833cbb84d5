// Codes with their scales, and the quantizers.
#pragma once

#include "reference/array.h"

namespace reference {

struct Quantized {
  Quantized() = default;
  // With zero codes and scales of 1. MX scales are padded, and int4 has zero points.
  Quantized(const Dims& shape, qfuse::Scheme scheme);

  // Where in `scales` the scale of an element is.
  [[nodiscard]] int64_t group_of(int64_t row, int64_t column) const;
  [[nodiscard]] double scale_at(int64_t row, int64_t column) const { return scales.values[group_of(row, column)]; }
  [[nodiscard]] double zero_point_at(int64_t row, int64_t column) const {
    return zero_points ? zero_points->values[group_of(row, column)] : 0;
  }

  // For each scale, the largest of the sizes that it covers; NaN if one of them is not finite.
  [[nodiscard]] std::vector<double> largest_in_groups(const std::vector<double>& values) const;
  [[nodiscard]] double scale_for(double largest) const;

  Array codes;
  Array scales;
  Granularity granularity = Granularity::tensor;
  std::optional<Array> zero_points;
  bool ceil_scales = false;
  bool rotated = false;
  double top = 0;  // the code to which a float scale takes its largest size
};

// In fp32, with the quantizers' roundings.
Array rotate(Array values);

// Not for int4, whose grid is found by a search.
Quantized quantize(const Array& given, qfuse::Scheme scheme, std::optional<double> top = {});
Array dequantize(const Quantized& quantized, DataType type);

}  // namespace reference
