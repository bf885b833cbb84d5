#include "core/view.h"

#include <functional>
#include <numeric>

#include "core/text.h"

namespace qfuse {

int64_t Dims::product() const { return std::accumulate(begin(), end(), int64_t{1}, std::multiplies<>()); }

void append(std::string& text, const Dims& dims) { text += cat("(", listed(dims, ", "), ")"); }

bool View::has_strides(const Dims& wanted) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != wanted[axis]) return false;
  }
  return true;
}

bool View::contiguous() const { return has_strides(row_major_strides(shape)); }

View View::swapped(int axis, int other) const {
  View result = *this;
  std::swap(result.shape[axis], result.shape[other]);
  std::swap(result.strides[axis], result.strides[other]);
  return result;
}

View View::repeated(int axis, int64_t count) const {
  View result = *this;
  result.shape.push_back(count);
  result.strides.push_back(0);
  for (int at = rank(); at > axis; --at) result = result.swapped(at, at - 1);
  return result;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

}  // namespace qfuse
