// Integer Dots for x86 CPUs without VNNI, which multiply pairs and add them in a second instruction.
#pragma once

#include "cpu/isa/x86/in_place.h"
#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {

// By way of int16, with `Pairs::multiply`. The quicker vpmaddubsw would saturate on full-range codes.
template <typename Pairs>
struct Int16Dot : Int8Dot, WholeSums {
  using Sum = U32;
  static constexpr int kSteps = 2;

  using Int8Dot::Int8Dot;
  static void expand(U32 words, U32 (&operands)[kSteps]) {
    operands[0] = as<U32>(as<I16>(as<U16>(words) << 8) >> 8);
    operands[1] = as<U32>(as<I16>(words) >> 8);
  }
  static Sum add(Sum sum, U32 weights, U32 x) {
    vpaddd(sum, Pairs::multiply(weights, x));
    return sum;
  }
};

// A `Quads` whose lanes hold two int16 sums each, over `Pairs::multiply_bytes`. With 4-bit weights, a
// group of 32 cannot overflow them: 16 * 15 * 128 is below 2^15.
template <typename Pairs>
struct HalfSums {
  static constexpr bool kUnsigned = true;

  static U32 add(U32 sum, U32 weights, U32 x) {
    vpaddw(sum, Pairs::multiply_bytes(weights, x));
    return sum;
  }
  static uint32_t start_for(int32_t lower, int32_t upper) {
    return (lower & 0xFFFF) | static_cast<uint32_t>(upper) << 16;
  }
  static I32 value_of(U32 sum) { return as<I32>(Pairs::multiply(sum, splat(0x00010001U))); }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
