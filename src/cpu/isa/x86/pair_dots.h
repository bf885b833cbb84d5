// Integer Dots for x86 CPUs without VNNI, which multiply pairs and add them in a second instruction.
#pragma once

#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Adds in the sum's own register. Left to itself the compiler regroups a tile's additions, and copies or spills them.
template <typename Element>
U32 accumulate(U32 sum, U32 products) {
  if constexpr (sizeof(Element) == 2) {
    asm("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products));
  } else {
    asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(products));
  }
  return sum;
}

// By way of int16, with `Pairs::multiply`. The quicker vpmaddubsw would saturate on full-range codes.
template <typename Pairs>
struct Int16Dot : Int8Dot {
  using Sum = U32;
  static constexpr int kSteps = 2;

  using Int8Dot::Int8Dot;
  static void expand(U32 words, U32 (&operands)[kSteps]) {
    operands[0] = as<U32>(as<I16>(as<U16>(words) << 8) >> 8);
    operands[1] = as<U32>(as<I16>(words) >> 8);
  }
  static Sum add(Sum sum, U32 weights, U32 x) { return accumulate<int32_t>(sum, Pairs::multiply(weights, x)); }
};

// A `Quads` whose lanes hold two int16 sums each, over `Pairs::multiply_bytes`. An FP4 group cannot overflow them.
template <typename Pairs>
struct HalfSums {
  static constexpr bool kUnsigned = true;

  static U32 add(U32 sum, U32 weights, U32 x) { return accumulate<int16_t>(sum, Pairs::multiply_bytes(weights, x)); }
  static uint32_t start_for(int32_t correction) { return correction & 0xFFFF; }
  static I32 value_of(U32 sum) { return as<I32>(Pairs::multiply(sum, splat(0x00010001U))); }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
