// Tables of kernels with an entry for each element type.
#pragma once

#include <array>

#include "core/data_type.h"

namespace qfuse::cpu {

// One entry for each type up to kLast.
template <typename Entry, DataType kLast>
struct ByType {
  std::array<Entry, static_cast<size_t>(kLast) + 1> entries{};

  [[gnu::always_inline]] Entry& operator[](DataType type) { return entries[static_cast<size_t>(type)]; }
  const Entry& operator[](DataType type) const { return entries[static_cast<size_t>(type)]; }
};

// For fp32, fp16 and bf16.
template <typename Entry>
using ByFloatType = ByType<Entry, DataType::bfloat16>;

}  // namespace qfuse::cpu
