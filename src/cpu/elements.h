// Reads and writes parts of rows as fp32, whatever a tensor's type and strides.
#pragma once

#include "core/matrix.h"
#include "cpu/kernels.h"

namespace qfuse::cpu {

// For a layer's float types, E8M0, integer zero points, and the vendor's packed scales, which have a 64-bit integer
// type.
float read_float(const Matrix& matrix, int64_t row, int64_t column);
void read_floats(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, float* values);

// For a layer's float types.
void write_floats(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, const float* values);

// Starts to fetch memory that is about to be read. GCC drops a call that only prefetches, so this is always inlined.
[[gnu::always_inline]] inline void fetch_now(const std::byte* start, int64_t bytes) {
  for (int64_t byte = 0; byte < bytes; byte += kCacheLine) fetch_into_l2(start + byte);
}

}  // namespace qfuse::cpu
