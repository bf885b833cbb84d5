// A tensor in somebody else's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>

#include "core/data_type.h"

namespace qfuse {

constexpr int kMaxRank = 8;

// A shape or its strides: at most kMaxRank numbers.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const int64_t* end() const { return begin() + size_; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& operator[](int axis) { return values_[axis]; }
  [[nodiscard]] int64_t back() const { return values_[size_ - 1]; }
  int64_t& back() { return values_[size_ - 1]; }
  void push_back(int64_t value) { values_.at(size_++) = value; }

  [[nodiscard]] Dims first(int count) const { return Dims(std::span(begin(), count)); }
  [[nodiscard]] Dims last(int count) const { return Dims(std::span(end() - count, count)); }
  [[nodiscard]] int64_t product() const;

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

void append(std::string& text, const Dims& dims);

// Strides count elements and are never negative.
struct View {
  std::byte* data = nullptr;
  DataType type = DataType::float32;
  Dims shape;
  Dims strides;

  [[nodiscard]] int rank() const { return shape.size(); }
  // The stride of a dimension of size 1 is never used, so it matches anything.
  [[nodiscard]] bool has_strides(const Dims& wanted) const;
  [[nodiscard]] bool contiguous() const;
  // The same memory with two axes exchanged.
  [[nodiscard]] View swapped(int axis, int other) const;
  // The same elements, repeated `count` times along a new axis at position `axis`.
  [[nodiscard]] View repeated(int axis, int64_t count) const;
};

Dims row_major_strides(const Dims& shape);

}  // namespace qfuse
