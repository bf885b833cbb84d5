// What the table of types says of each.
#pragma once

#include <string_view>

#include "qfuse/view.h"

namespace qfuse::formats {

enum class Kind : uint8_t { floating, signed_integer, unsigned_integer };

struct Facts {
  DataType type;
  std::string_view name;
  int bits;
  Kind kind;
  std::string_view array_name{};  // in NumPy or PyTorch, if it has another there
  bool as_bytes = false;          // one of those two lacks the type, so Python's results are uint8
  // For quantized codes, the scales that they can have.
  bool float_scales = false;
  bool mx_scales = false;
  DataType scale_type = DataType::float32;  // of the float scales that the quantizers write

  [[nodiscard]] constexpr std::string_view name_in_arrays() const { return array_name.empty() ? name : array_name; }
};

}  // namespace qfuse::formats
