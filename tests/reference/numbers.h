// The number formats, written from their definitions in double precision.
#pragma once

#include <cstdint>

#include "qfuse/view.h"

namespace reference {

using qfuse::DataType;

int bit_count(DataType type);
double value_of(DataType type, uint64_t code);

// The nearest code. Types of 8 bits or fewer saturate, and the wider floats overflow to infinity.
uint64_t code_of(DataType type, double value);
double rounded(DataType type, double value);

// The largest finite value of a quantized type.
double largest_of(DataType type);

}  // namespace reference
