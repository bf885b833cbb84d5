// The element types of tensors.
#pragma once

#include <cstdint>
#include <string>

#include "qfuse/view.h"

namespace qfuse {

constexpr int bits_of(DataType type) {
  using enum DataType;
  if (type == float64 || type == int64 || type == uint64) return 64;
  if (type == float32 || type == int32 || type == uint32) return 32;
  if (type == float16 || type == bfloat16 || type == int16 || type == uint16) return 16;
  return type == e2m1 ? 4 : 8;
}

// The types of a layer's inputs and outputs, which the vector kernels load and store.
constexpr bool is_layer_float(DataType type) { return type <= DataType::bfloat16; }

// The bytes that `count` elements take.
constexpr int64_t bytes_of(DataType type, int64_t count = 1) {
  return type == DataType::e2m1 ? (count + 1) / 2 : count * (bits_of(type) / 8);
}

void append(std::string& text, DataType type);

}  // namespace qfuse
