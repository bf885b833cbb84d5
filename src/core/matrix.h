// Any view, seen as rows and columns. Kernels want dense runs of elements: where the view has them they get its own
// memory, and where it has not they get a copy in a spare buffer.
#pragma once

#include "core/sizes.h"
#include "core/view.h"

namespace qfuse {

// Several axes counted by one index, the last fastest.
class FlatAxes {
 public:
  FlatAxes() = default;
  explicit constexpr FlatAxes(int64_t stride) : inner_stride_(stride) {}
  FlatAxes(const Dims& shape, const Dims& strides);

  [[nodiscard]] constexpr int64_t offset(int64_t index) const {
    return regular() ? index * inner_stride_ : nested_offset(index);
  }
  // True if all elements lie inner_stride() apart.
  [[nodiscard]] constexpr bool regular() const { return shape_.size() <= 1; }
  [[nodiscard]] constexpr bool dense() const { return regular() && inner_stride_ == 1; }

  // The stretch from `index` on, at most `most` long, whose elements lie inner_stride() apart.
  [[nodiscard]] int64_t regular_run(int64_t index, int64_t most) const;
  [[nodiscard]] constexpr int64_t inner_stride() const { return inner_stride_; }

 private:
  [[nodiscard, gnu::noinline]] constexpr int64_t nested_offset(int64_t index) const {
    int64_t offset = 0;
    for (int axis = shape_.size() - 1; axis > 0; --axis) {
      offset += index % shape_[axis] * strides_[axis];
      index /= shape_[axis];
    }
    return offset + index * strides_[0];
  }

  int64_t inner_stride_ = 1;
  Dims shape_;
  Dims strides_;
};

// A default Matrix stands for an optional tensor that was not given.
class Matrix {
 public:
  Matrix() = default;
  // The last `column_axes` axes make the columns, and the others the rows. Without others, every row is the same.
  Matrix(const View& view, int column_axes);
  // Dense rows that lie `pitch` elements apart.
  static Matrix of_rows(const void* data, DataType type, int64_t pitch) { return {data, type, FlatAxes(pitch)}; }

  // The same memory, with its rows numbered from another. Row `row` becomes row 0; it may be negative.
  [[nodiscard]] constexpr Matrix from_row(int64_t row) const {
    Matrix moved = *this;
    if (data_ != nullptr) moved.first_row_ += row;
    return moved;
  }

  constexpr explicit operator bool() const { return data_ != nullptr; }
  [[nodiscard]] constexpr std::byte* data() const { return first_row_ == 0 ? data_ : at(0, 0); }
  [[nodiscard]] constexpr DataType type() const { return type_; }
  [[nodiscard]] constexpr bool dense_rows() const { return columns_.dense(); }
  // True if the rows are dense and lie pitch() elements apart.
  [[nodiscard]] constexpr bool pitched() const { return dense_rows() && rows_.regular(); }
  [[nodiscard]] constexpr int64_t pitch() const { return rows_.inner_stride(); }
  [[nodiscard]] constexpr std::byte* at(int64_t row, int64_t column) const {
    return data_ + ((rows_.offset(first_row_ + row) + columns_.offset(column)) * bits_ >> 3);
  }
  // The same without a branch, if pitched(), and the elements have kBits.
  template <int kBits>
  [[nodiscard]] constexpr std::byte* pitched_at(int64_t row, int64_t column) const {
    const int64_t offset = (first_row_ + row) * pitch() + column;
    return data_ + (kBits < 8 ? offset >> 1 : offset * (kBits / 8));
  }

  // Some columns of a row, dense. Null for an absent tensor.
  const std::byte* read(int64_t row, Range columns, std::byte* spare) const {
    if (data_ == nullptr) return nullptr;
    if (dense_rows()) return at(row, columns.begin);
    copy(row, columns, spare, Direction::gather);
    return spare;
  }

  // Calls `fill` with a dense place for some columns of a row, and sees that they end up in the tensor.
  template <typename Fill>
  void write(int64_t row, Range columns, std::byte* spare, const Fill& fill) const {
    fill(dense_rows() ? at(row, columns.begin) : spare);
    if (!dense_rows()) copy(row, columns, spare, Direction::scatter);
  }

 private:
  constexpr Matrix(const void* data, DataType type, const FlatAxes& rows)
      : data_(static_cast<std::byte*>(const_cast<void*>(data))), type_(type), bits_(bits_of(type)), rows_(rows) {}

  enum class Direction { gather, scatter };
  void copy(int64_t row, Range columns, std::byte* dense, Direction direction) const;

  std::byte* data_ = nullptr;
  DataType type_ = DataType::float32;
  int bits_ = 32;
  int64_t first_row_ = 0;
  FlatAxes rows_;
  FlatAxes columns_;
};

}  // namespace qfuse
