// MX scales, for the tiles.
//
// A tile multiplies a row's scale by a column's, in fp32. For E8M0 scales far from 1 that product can leave fp32's
// range although the term itself would not, so the tiles take only moderate scales. With those every term is exact
// and normal, so the slower way for the others gives the same bits.
#pragma once

#include "core/matrix.h"
#include "cpu/kernels.h"

namespace qfuse::cpu {

constexpr uint8_t kUnitExponent = 127;

// A group's sum is zero, or lies between 2^-32 and 2^37 in size.
constexpr bool is_moderate(uint8_t code) {
  constexpr int kReach = 40;
  return static_cast<uint8_t>(code - (kUnitExponent - kReach)) <= 2 * kReach;
}

bool all_moderate(const uint32_t* exponents, int64_t words);

// From the rows `columns` of `codes` to a panel. What is missing becomes a scale of 1.
void gather_exponents(const Kernels& kernels, const Matrix& codes, Range columns, Range groups, uint32_t* exponents);

// For scales of any size: sums each group by itself, and scales it in a wider type. `sums` has room for the job's rows.
void multiply_with_extreme_scales(const ProductKernels& kernels, const PanelProduct& job, int64_t panel_columns,
                                  float* sums);

}  // namespace qfuse::cpu
