// Elements as the product's kernels take them: one code to a byte, and a table of the codes' values.
#pragma once

#include "cpu/kernels.h"

namespace qfuse::cpu {

// Null for int8.
const CodeTable* code_table(DataType type);

// Copies `count` elements to a byte each, and pads them with zeros up to `padded`. For FP4 the count is even.
void stage_codes(const std::byte* elements, DataType type, int64_t count, int64_t padded, std::byte* codes);

}  // namespace qfuse::cpu
