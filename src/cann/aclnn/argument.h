// A tensor argument during a first phase. Making one checks what holds for any tensor; an operator adds its own rules.
// Every refusal names the argument, what it got and what is allowed.
#pragma once

#include "cann/aclnn/tensor.h"
#include "core/error.h"
#include "core/matrix.h"

namespace qfuse::cann {

// Lists that are written in place, as in {int8, e4m3}.
using Types = std::initializer_list<DataType>;
using Shapes = std::initializer_list<Dims>;

enum class Use { input, output, weight };  // only a weight may be in NZ format

class Argument {
 public:
  Argument(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason = "",
           Use use = Use::input);

  explicit operator bool() const { return layout_ != nullptr; }
  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] DataType type() const { return view_.type; }
  [[nodiscard]] const Dims& shape() const { return view_.shape; }
  [[nodiscard]] int rank() const { return view_.rank(); }
  [[nodiscard]] bool nz() const { return layout_->format == ACL_FORMAT_FRACTAL_NZ; }
  [[nodiscard]] const std::vector<int64_t>& storage_shape() const { return layout_->storage_shape; }
  [[nodiscard]] Matrix matrix(int column_axes) const { return *this ? Matrix(view_, column_axes) : Matrix(); }

  // An absent tensor passes these. A reason is added to the message as it is.
  void expect_rank(int least, int most, std::string_view reason = "") const;
  void expect_shape(Shapes allowed, std::string_view reason = "") const;
  void expect_not_empty() const;

 private:
  void check_dimensions(Use use);
  void check_memory(void* address);

  const Layout* layout_;
  std::string_view name_;
  View view_;
};

// For a tensor of which only the type matters.
DataType checked_type(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason = "");
void expect_absent(const Tensor& tensor, std::string_view name, std::string_view reason);

}  // namespace qfuse::cann
