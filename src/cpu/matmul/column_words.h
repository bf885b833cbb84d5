// Scales and zero points that differ between a panel's columns, turned into the [word][nr] that kernels read.
#pragma once

#include "cpu/kernels.h"

namespace qfuse::cpu {

// Whether each column has scales of its own along k. A packed weight holds those beside its panels.
constexpr bool has_column_groups(const ScaleFormat& format) { return format.grouped() && format.rows == 1; }

// Words hold values of their own type, except that fp16 becomes fp32.
constexpr DataType type_in_words(DataType type) { return type == DataType::float16 ? DataType::float32 : type; }
constexpr int64_t words_for(DataType type, int64_t groups) {
  return ceil_div(bytes_of(type_in_words(type), groups), kWordBytes);
}

// From the rows `columns` of `values`. What is missing at the edges comes from `filler`.
void gather_words(const Kernels& kernels, const MatmulKernel& kernel, const Matrix& values, Range columns, Range groups,
                  uint32_t filler, uint32_t* words);

// Copies such words of bytes, and keeps only the lowest `bits` of each byte.
void narrow_words(const uint32_t* bytes, int64_t groups, int64_t nr, int bits, uint32_t* words);

}  // namespace qfuse::cpu
