#include "core/view.h"

#include <numeric>

#include "core/text.h"

namespace qfuse {

int64_t product_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

Dims row_major_strides(const Dims& shape) { return View(static_cast<void*>(nullptr), {}, shape).strides; }

void append(std::string& text, const Dims& dims) { text += cat("(", listed(dims, ", "), ")"); }

void append(std::string& text, Device device) {
  text += device == Device{} ? "cpu" : cat(device.kind == Device::Kind::cpu ? "cpu:" : "cuda:", device.index);
}

bool has_strides(const View& view, const Dims& wanted) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != wanted[axis]) return false;
  }
  return true;
}

bool is_contiguous(const View& view) { return has_strides(view, row_major_strides(view.shape)); }

View swapped(View view, int axis, int other) {
  std::swap(view.shape[axis], view.shape[other]);
  std::swap(view.strides[axis], view.strides[other]);
  return view;
}

View repeated(View view, int axis, int64_t count) {
  view.shape.push_back(count);
  view.strides.push_back(0);
  for (int at = view.rank() - 1; at > axis; --at) view = swapped(view, at, at - 1);
  return view;
}

}  // namespace qfuse
