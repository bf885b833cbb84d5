// A half-precision number, for filling and printing host arrays. C++11 or later.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../acl/acl_base.h"

namespace op {

struct fp16_t {
  uint16_t val;

  constexpr fp16_t() : val(0) {}
  // A uint16_t is taken as the bits, and any other number by its value.
  constexpr fp16_t(uint16_t bits) : val(bits) {}
  template <typename Number, typename = typename std::enable_if<std::is_arithmetic<Number>::value>::type>
  fp16_t(Number value) : val(aclFloatToFloat16(static_cast<float>(value))) {}

  operator float() const { return aclFloat16ToFloat(val); }
};

}  // namespace op
