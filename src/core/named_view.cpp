#include "core/named_view.h"

namespace qfuse {
namespace {

// Far beyond any memory, and far enough below 2^63 that no index or padded size can overflow.
constexpr int64_t kMostElements = int64_t{1} << 56;

bool too_large(CheckedSize elements) { return elements.overflowed() || elements.value() > kMostElements; }

}  // namespace

void expect_countable(std::string_view name, const Dims& shape) {
  CheckedSize count = 1;
  for (const int64_t size : shape) {
    require(size >= 0, name, " has shape ", shape, ", but no size may be negative");
    count = count * std::max<int64_t>(size, 1);
  }
  require(!too_large(count), name, " has shape ", shape, ", but may have at most ", kMostElements, " elements");
}

void NamedView::adopt(const View& view, bool written) {
  given_ = true;
  view_ = view;
  require(view.strides.size() == rank(), name_, " has strides ", view.strides, ", but must have one for each size in ",
          shape());
  expect_countable(name_, shape());
  const bool empty = elements() == 0;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t stride = view.strides[axis];
    require(stride >= 0, name_, " has strides ", view.strides, ", but none may be negative");
    require(stride > 0 || shape()[axis] == 1 || !written || empty, name_, " has strides ", view.strides, " for shape ",
            shape(), ", but an output's stride may be 0 only where the size is 1");
  }
}

CheckedSize NamedView::span() const {
  CheckedSize end = 1;
  for (int axis = 0; axis < rank(); ++axis) end = end + CheckedSize(shape()[axis] - 1) * view_.strides[axis];
  return end;
}

void NamedView::expect_data_for(CheckedSize span) const {
  require(!too_large(span), name_, " has shape ", shape(), " and strides ", view_.strides,
          ", but with any offset may span at most ", kMostElements, " elements");
  require(view_.data != nullptr, name_, " has null data, which only an empty tensor may have");
}

void NamedView::expect_rank(int least, int most, std::string_view reason) const {
  if (!given_ || (rank() >= least && rank() <= most)) return;
  const std::string allowed = least == most ? cat(least) : cat(least, most == least + 1 ? " or " : " to ", most);
  refuse(name_, " has shape ", shape(), ", but must have ", allowed, most == 1 ? " dimension" : " dimensions", reason);
}

void NamedView::expect_shape(Shapes allowed, std::string_view reason) const {
  if (!given_ || std::ranges::find(allowed, shape()) != allowed.end()) return;
  refuse(name_, " has shape ", shape(), ", but must have ", listed_once(allowed), reason);
}

void NamedView::expect_not_empty() const {
  require(!given_ || elements() > 0, name_, " has shape ", shape(), ", but may not be empty");
}

}  // namespace qfuse
