// Tables between the float formats' codes and their values.
#pragma once

#include "core/data_type.h"
#include "cpu/matmul/kernels.h"

namespace qfuse::cpu {

// Null for any type but float8 and FP4.
const CodeTable* code_table(DataType type);

// Element `index` of a run of 8-bit or 4-bit codes.
inline uint8_t code_at(const std::byte* codes, DataType type, int64_t index) {
  return static_cast<uint8_t>(type == DataType::e2m1 ? codes[index / 2] >> (4 * (index % 2)) & std::byte{0xF}
                                                     : codes[index]);
}

// HiFloat8's ties go away from zero, so a finite float's sign, exponent and four mantissa bits decide its code.
constexpr int kHiFloat8IndexShift = 19;
const uint8_t* hifloat8_codes();

}  // namespace qfuse::cpu
