// Float8 and FP4 products in fp32, where they are exact, so a fused multiply-add changes no bit.
//
// A Lookup is made from a CodeTable. It maps a vector of words to kPairs vectors of bf16 pairs: pair i holds the
// values of codes i and i + kPairs.
#pragma once

#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Joins the low and the high bytes of four codes' values, each of which lies where its code did.
inline void join_bytes(U32 low, U32 high, U32& even, U32& odd) {
  constexpr uint32_t kLow = 0x00FF00FF;
  even = (low & kLow) | as<U32>(as<U16>(high) << 8);
  odd = as<U32>(as<U16>(low) >> 8) | (high & ~kLow);
}

// For a look-up that only copies the sign bit, and so takes HiFloat8's NaN for -0.
inline void make_negative_zero_nan(U32 (&pairs)[2]) {
  for (U32& pair : pairs) pair |= as<U32>(as<U16>(pair) == 0x8000);
}

template <typename Lookup>
class Fp32Dot : public FloatDot {
 public:
  static constexpr int kCodes = 2 * Lookup::kPairs;
  static constexpr int kSteps = kCodes;

  explicit Fp32Dot(const CodeTable* table) : lookup_(*table) {}

  void expand(U32 words, U32 (&operands)[kSteps]) const {
    U32 pairs[Lookup::kPairs];
    lookup_(words, pairs);
    unrolled<Lookup::kPairs>([&](int pair) {
      operands[pair] = pairs[pair] << 16;
      operands[pair + Lookup::kPairs] = pairs[pair] & 0xFFFF0000;
    });
  }

  static Sum add(Sum sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }

 private:
  Lookup lookup_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
