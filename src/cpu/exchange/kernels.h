// What the exchange asks of an instruction set. Each call covers a run of pieces in one row.
#pragma once

#include "problem/exchange.h"

namespace qfuse::cpu {

struct WireScales {
  const std::byte* partial;
  const std::byte* sum;
};

// Reduces the ranks' runs in rank order. `result` may be one of them.
using Combine = void(const std::byte* const* runs, int ranks, WireScales, int64_t count, std::byte* result);

struct CodecKernels {
  void (*encode)(const float* product, const std::byte* addend, WireScales, int64_t count, std::byte* wire);
  Combine* combine;
  void (*decode)(const std::byte* wire, WireScales, int64_t count,
                 std::byte* output);  // null if the wire is the output
};

}  // namespace qfuse::cpu
