#include "core/matrix.h"

#include <cassert>
#include <cstring>

namespace qfuse {
namespace {

template <size_t kSize>
void copy_strided(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
}

auto* strided_copier(DataType type) {
  static constexpr std::array kBySize{copy_strided<1>, copy_strided<2>, copy_strided<4>, copy_strided<8>};
  assert(bits_of(type) >= 8);
  return kBySize.at(std::countr_zero(static_cast<uint64_t>(bytes_of(type))));
}

}  // namespace

FlatAxes::FlatAxes(const Dims& shape, const Dims& strides) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) continue;
    const CheckedSize span = CheckedSize(strides[axis]) * shape[axis];
    if (shape_.size() > 0 && !span.overflowed() && span.value() == strides_.back()) {
      shape_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      shape_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  if (shape_.size() > 0) inner_stride_ = strides_.back();
}

int64_t FlatAxes::regular_run(int64_t index, int64_t most) const {
  return shape_.size() > 1 ? std::min(most, shape_.back() - index % shape_.back()) : most;
}

Matrix::Matrix(const View& view, int column_axes)
    : data_(bytes_at(view)),
      type_(view.type),
      bits_(bits_of(view.type)),
      columns_(last_of(view.shape, column_axes), last_of(view.strides, column_axes)) {
  const int row_axes = view.rank() - column_axes;
  const Dims row_shape = first_of(view.shape, row_axes);
  rows_ = product_of(row_shape) > 1 ? FlatAxes(row_shape, first_of(view.strides, row_axes)) : FlatAxes({2}, {0});
}

void Matrix::copy(int64_t row, Range columns, std::byte* dense, Direction direction) const {
  auto* const copier = strided_copier(type_);
  for (int64_t column = columns.begin; column < columns.end;) {
    const int64_t count = columns_.regular_run(column, columns.end - column);
    if (direction == Direction::gather) {
      copier(dense, 1, at(row, column), columns_.inner_stride(), count);
    } else {
      copier(at(row, column), columns_.inner_stride(), dense, 1, count);
    }
    dense += bytes_of(type_, count);
    column += count;
  }
}

}  // namespace qfuse
