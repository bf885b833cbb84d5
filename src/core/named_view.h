// A tensor argument while a door checks it. Every refusal names the argument, what it got and what is allowed.
#pragma once

#include "core/error.h"
#include "core/matrix.h"

namespace qfuse {

// Lists that are written in place, as in {int8, e4m3}.
using Types = std::initializer_list<DataType>;
using Shapes = std::initializer_list<Dims>;

void expect_countable(std::string_view name, const Dims& shape);

class NamedView {
 public:
  // An optional argument that was not given.
  explicit NamedView(std::string_view name) : name_(name) {}

  explicit operator bool() const { return given_; }
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] DataType type() const { return view_.type; }
  [[nodiscard]] const Dims& shape() const { return view_.shape; }
  [[nodiscard]] int rank() const { return view_.rank(); }
  [[nodiscard]] int64_t elements() const { return product_of(shape()); }
  [[nodiscard]] Matrix matrix(int column_axes) const { return given_ ? Matrix(view_, column_axes) : Matrix(); }

  // An absent tensor passes these. A reason is added to the message as it is.
  void expect_rank(int least, int most, std::string_view reason = "") const;
  void expect_shape(Shapes allowed, std::string_view reason = "") const;
  void expect_not_empty() const;

 protected:
  // Checks the sizes and the strides, so that no index can overflow.
  void adopt(const View& view, bool written);

  // The elements from the first to the end of the last; for a tensor that is not empty.
  [[nodiscard]] CheckedSize span() const;
  void expect_data_for(CheckedSize span) const;

  void skip(int64_t elements) { view_.data = bytes_at(view_) + bytes_of(type(), elements); }

 private:
  std::string_view name_;
  bool given_ = false;
  View view_;
};

}  // namespace qfuse
