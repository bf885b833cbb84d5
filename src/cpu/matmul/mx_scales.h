// MX scales, for the kernels.
//
// A kernel multiplies a row's scale by a column's, in fp32. For E8M0 scales far from 1 that product can leave fp32's
// range although the term itself would not, so kernels get only moderate scales. With those every term is exact and
// normal, so the slower way for the others gives the same bits.
#pragma once

#include "cpu/matmul/kernels.h"

namespace qfuse::cpu {

constexpr uint8_t kUnitExponent = 127;
constexpr uint32_t kUnitWord = kUnitExponent * 0x01010101U;

// A group's sum is zero, or lies between 2^-32 and 2^37 in size.
constexpr bool is_moderate(uint8_t code) {
  constexpr int kReach = 40;
  return static_cast<uint8_t>(code - (kUnitExponent - kReach)) <= 2 * kReach;
}

// For a panel's exponents, which cover `depth` elements of each of its columns.
bool all_moderate(const uint32_t* exponents, int64_t depth, int64_t nr);

// True if the group's codes are all zero and its scale is no NaN, so that any other scale will do. Quantizers give such
// a group the smallest scale, which should not slow all the others down.
bool scales_nothing(uint8_t scale, const std::byte* codes, DataType type, Range group);

// For scales of any size: sums each group by itself, and scales it in a wider type. The job lies within one segment,
// and `sums` has room for nr columns of its rows.
void multiply_with_extreme_scales(const MatmulKernel& kernel, const PanelJob& job, DataType weight_type, float* sums);

}  // namespace qfuse::cpu
