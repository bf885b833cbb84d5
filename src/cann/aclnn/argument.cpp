#include "cann/aclnn/argument.h"

#include "cann/data_types.h"
#include "cann/runtime/devices.h"
#include "cann/runtime/memory.h"

namespace qfuse::cann {

void refuse_type(const Tensor& tensor, std::string_view name, std::span<const DataType> allowed,
                 std::string_view reason) {
  throw WrongType(cat(name, " has type ", name_of(tensor.layout->type), ", but must have ", names_of(allowed), reason));
}

DataType checked_type(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason) {
  const auto type = data_type_of(tensor.layout->type);
  if (!type || std::ranges::find(allowed, *type) == allowed.end()) refuse_type(tensor, name, allowed, reason);
  return *type;
}

void expect_absent(const Tensor& tensor, std::string_view name, std::string_view reason) {
  require(!tensor, name, " is given, but must be null", reason);
}

Argument::Argument(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason, Use use)
    : NamedView(name), layout_(tensor.layout.get()) {
  if (!tensor) return;
  const DataType type = checked_type(tensor, name, allowed, reason);
  require(layout_->format != ACL_FORMAT_UNDEFINED, name, " has format UNDEFINED, but must have ND");
  require(!nz() || use == Use::weight, name, " has format FRACTAL_NZ, but must have ND");
  require(layout_->shape.size() <= kMaxRank, name, " has ", layout_->shape.size(), " dimensions, but may have at most ",
          kMaxRank);
  adopt({tensor.address->load(), type, Dims(layout_->shape), Dims(layout_->strides)}, use == Use::output);
  check_memory();
}

void Argument::check_memory() {
  const int64_t offset = layout_->offset;
  require(offset >= 0, name(), " has offset ", offset, ", but it may not be negative");
  require(bits_of(type()) >= 8 || offset % 2 == 0, name(), " has offset ", offset,
          ", but for a 4-bit type it must be even");
  if (elements() == 0) return;
  CheckedSize end = nz() ? 1 : span();
  if (nz()) {
    for (const int64_t size : storage_shape()) end = end * size;
  }
  end = end + offset;
  expect_data_for(end);
  check_room(view().data, bytes_of(type(), std::max<int64_t>(end.value(), 0)), name());
  skip(offset);
  chosen_backend().expect_in_reach(view().data, name(), std::nullopt);
}

}  // namespace qfuse::cann
