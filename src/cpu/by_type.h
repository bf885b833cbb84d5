// Tables of kernels with an entry for each element type.
#pragma once

#include <array>

#include "core/data_type.h"

namespace qfuse::cpu {

template <typename Entry>
struct ByType {
  std::array<Entry, kTypeCount> entries{};

  [[gnu::always_inline]] Entry& operator[](DataType type) { return entries[static_cast<size_t>(type)]; }
  const Entry& operator[](DataType type) const { return entries[static_cast<size_t>(type)]; }
};

// The entries for kLayerFloats are the only ones that are filled in.
template <typename Entry>
using ByFloatType = ByType<Entry>;

}  // namespace qfuse::cpu
