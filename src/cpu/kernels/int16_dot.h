// Int8 products by way of int16. The quicker vpmaddubsw would saturate on full-range codes.
#pragma once

#include "cpu/kernels.h"
#include "vector.h"

namespace qfuse::cpu::QFUSE_TARGET {

struct Int16Dot {
  using Sum = U32;
  static constexpr int kSteps = 2;
  static constexpr bool kInteger = true;
  static constexpr uint32_t kWeightOffset = 0;

  explicit Int16Dot(const CodeTable* /*table*/) {}

  static void expand(U32 codes, U32 (&operands)[kSteps]) {
    operands[0] = as<U32>(as<I16>(as<U16>(codes) << 8) >> 8);
    operands[1] = as<U32>(as<I16>(codes) >> 8);
  }

  static Sum add(Sum sum, U32 weights, U32 x) {
    sum += multiply_pairs(weights, x);
    asm("" : "+v"(sum));  // Keeps the compiler from regrouping the additions, which spills the tile's registers.
    return sum;
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
