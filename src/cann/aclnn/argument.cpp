#include "cann/aclnn/argument.h"

#include "cann/data_types.h"
#include "cann/runtime/memory.h"

namespace qfuse::cann {
namespace {

// Far beyond any memory, and far enough below 2^63 that no index or padded size can overflow.
constexpr int64_t kMostElements = int64_t{1} << 56;

bool too_large(CheckedSize elements) { return elements.overflowed() || elements.value() > kMostElements; }

}  // namespace

DataType checked_type(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason) {
  const auto type = data_type_of(tensor.layout->type);
  if (!type || std::ranges::find(allowed, *type) == allowed.end()) {
    refuse(name, " has type ", name_of(tensor.layout->type), ", but must have ", listed_once(allowed), reason);
  }
  return *type;
}

void expect_absent(const Tensor& tensor, std::string_view name, std::string_view reason) {
  require(!tensor, name, " is given, but must be null", reason);
}

Argument::Argument(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason, Use use)
    : layout_(tensor.layout.get()), name_(name) {
  if (!tensor) return;
  view_.type = checked_type(tensor, name, allowed, reason);
  require(layout_->format != ACL_FORMAT_UNDEFINED, name, " has format UNDEFINED, but must have ND");
  require(!nz() || use == Use::weight, name, " has format FRACTAL_NZ, but must have ND");
  check_dimensions(use);
  check_memory(*tensor.address);
}

void Argument::check_dimensions(Use use) {
  require(layout_->shape.size() <= kMaxRank, name_, " has ", layout_->shape.size(),
          " dimensions, but may have at most ", kMaxRank);
  view_.shape = Dims(layout_->shape);
  view_.strides = Dims(layout_->strides);
  CheckedSize elements = 1;
  for (const int64_t size : shape()) {
    require(size >= 0, name_, " has shape ", shape(), ", but no size may be negative");
    elements = elements * std::max<int64_t>(size, 1);
  }
  require(!too_large(elements), name_, " has shape ", shape(), ", but may have at most ", kMostElements, " elements");
  const bool written = use == Use::output && shape().product() > 0;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t stride = view_.strides[axis];
    require(stride >= 0, name_, " has strides ", view_.strides, ", but none may be negative");
    require(stride > 0 || shape()[axis] == 1 || !written, name_, " has strides ", view_.strides, " for shape ", shape(),
            ", but an output's stride may be 0 only where the size is 1");
  }
}

void Argument::check_memory(void* address) {
  const int64_t offset = layout_->offset;
  require(offset >= 0, name_, " has offset ", offset, ", but it may not be negative");
  require(bits_of(type()) >= 8 || offset % 2 == 0, name_, " has offset ", offset,
          ", but for a 4-bit type it must be even");
  if (shape().product() == 0) return;

  CheckedSize end = 1;
  if (nz()) {
    for (const int64_t size : storage_shape()) end = end * size;
  } else {
    for (int axis = 0; axis < rank(); ++axis) end = end + CheckedSize(shape()[axis] - 1) * view_.strides[axis];
  }
  end = end + offset;
  require(!too_large(end), name_, " has shape ", shape(), ", strides ", view_.strides, " and offset ", offset,
          ", but may span at most ", kMostElements, " elements");
  require(address != nullptr, name_, " has null data, which only an empty tensor may have");
  check_room(address, bytes_of(type(), std::max<int64_t>(end.value(), 0)), name_);
  view_.data = static_cast<std::byte*>(address) + bytes_of(type(), offset);
}

void Argument::expect_rank(int least, int most, std::string_view reason) const {
  if (!*this || (rank() >= least && rank() <= most)) return;
  const std::string allowed = least == most ? cat(least) : cat(least, most == least + 1 ? " or " : " to ", most);
  refuse(name_, " has shape ", shape(), ", but must have ", allowed, most == 1 ? " dimension" : " dimensions", reason);
}

void Argument::expect_shape(Shapes allowed, std::string_view reason) const {
  if (!*this || std::ranges::find(allowed, shape()) != allowed.end()) return;
  refuse(name_, " has shape ", shape(), ", but must have ", listed_once(allowed), reason);
}

void Argument::expect_not_empty() const {
  require(!*this || shape().product() > 0, name_, " has shape ", shape(), ", but may not be empty");
}

}  // namespace qfuse::cann
