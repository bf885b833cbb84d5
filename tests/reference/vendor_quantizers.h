// CANN's quantizers, from the formulas on the vendor's pages, one fp32 operation at a time.
#pragma once

#include <cmath>
#include <string_view>

#include "reference/array.h"

namespace reference {

// The value of the code that a rounding gives: "rint", "round" with ties away from zero, "floor", "ceil" or "trunc".
double code_value(DataType type, float value, std::string_view mode = "rint");

// Which parameter, or which scale, goes with the element at an index.
using IndexMap = std::function<int64_t(int64_t index)>;

// x / scales + offsets, or with a product.
Array quantize_with(const Array& x, const Array& scales, const std::optional<Array>& offsets, const IndexMap& which,
                    DataType type, bool divide, std::string_view mode = "rint");

Array smoothed(Array x, const Array& factors, const IndexMap& which);

enum class Formula { times_reciprocal, quotient, range, mx_floor, mx_ceil };

struct DynamicQuantizer {
  DataType type;
  Formula formula;
  int64_t scale_count;
  IndexMap group_of;
  float top = static_cast<float>(largest_of(type));
  float most_scale = INFINITY;
  std::string_view mode = "rint";
};

struct FoundScales {
  Array codes;
  std::vector<double> scales;
  std::vector<double> offsets;
};

FoundScales quantize_dynamically(const Array& x, const DynamicQuantizer& how);

}  // namespace reference
