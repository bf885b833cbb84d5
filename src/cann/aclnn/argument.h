// A tensor argument during a first phase. Making one checks what holds for any tensor; an operator adds its own rules.
#pragma once

#include "cann/aclnn/tensor.h"
#include "core/named_view.h"

namespace qfuse::cann {

enum class Use { input, output, weight };  // only a weight may be in NZ format

class Argument : public NamedView {
 public:
  Argument(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason = "",
           Use use = Use::input);

  [[nodiscard]] bool nz() const { return layout_->format == ACL_FORMAT_FRACTAL_NZ; }
  [[nodiscard]] const std::vector<int64_t>& storage_shape() const { return layout_->storage_shape; }

 private:
  void check_memory();

  const Layout* layout_;
};

inline constexpr std::string_view kAsX1 = ", as x1 has";

// Some operators have another status for this than for their other refusals.
class WrongType : public Error {
 public:
  explicit WrongType(const std::string& message) : Error(ErrorCode::invalid_argument, message) {}
};

[[noreturn]] void refuse_type(const Tensor& tensor, std::string_view name, std::span<const DataType> allowed,
                              std::string_view reason);

// For a tensor of which only the type matters.
DataType checked_type(const Tensor& tensor, std::string_view name, Types allowed, std::string_view reason = "");

void expect_absent(const Tensor& tensor, std::string_view name, std::string_view reason);

}  // namespace qfuse::cann
