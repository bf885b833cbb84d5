// Tensors as row-major doubles, each of which the type holds exactly.
#pragma once

#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "qfuse/quantized.h"
#include "reference/numbers.h"

namespace reference {

using qfuse::Dims;
using qfuse::Granularity;

inline int64_t parts_of(int64_t length, int64_t part) { return (length + part - 1) / part; }

struct Array {
  Array() = default;
  Array(DataType element_type, const Dims& sizes, double value = 0)
      : type(element_type),
        shape(sizes),
        values(std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()), rounded(type, value)) {}

  [[nodiscard]] int64_t size() const { return std::ssize(values); }
  [[nodiscard]] int64_t columns() const { return shape.back(); }
  [[nodiscard]] int64_t rows() const { return size() / columns(); }
  double& at(int64_t row, int64_t column) { return values[row * columns() + column]; }
  [[nodiscard]] double at(int64_t row, int64_t column) const { return values[row * columns() + column]; }

  // Repeats from the start, as a parameter does for each row.
  [[nodiscard]] float cyclic(int64_t index) const { return static_cast<float>(values[index % size()]); }

  DataType type = DataType::float32;
  Dims shape;
  std::vector<double> values;
};

// Results that the order of a sum leaves open, each with the most that fp32 arithmetic may miss it by.
struct Estimates {
  std::vector<double> values;
  std::vector<double> bounds;
};

inline constexpr double kRoundingError = 0x1p-24;

}  // namespace reference
