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

// For 4-bit codes.
class NibbleLookup {
 public:
  static constexpr int kPairs = 4;

  explicit NibbleLookup(const CodeTable& table)
      : low_(repeat_128(table.low_bytes.data())), high_(repeat_128(table.high_bytes.data())) {}

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    unrolled<2>([&](int half) {
      const U32 codes = words >> (4 * half) & 0x0F0F0F0F;
      join_bytes(shuffle_bytes(low_, codes), shuffle_bytes(high_, codes), pairs[half], pairs[half + 2]);
    });
  }

 private:
  U32 low_;
  U32 high_;
};

template <typename Lookup>
class Fp32Dot : public FloatDotFor<2 * Lookup::kPairs> {
 public:
  static constexpr int kSteps = 2 * Lookup::kPairs;

  explicit Fp32Dot(const CodeTable& table) : lookup_(table) {}

  void expand(U32 words, U32 (&operands)[kSteps]) const {
    U32 pairs[Lookup::kPairs];
    lookup_(words, pairs);
    unrolled<Lookup::kPairs>([&](int pair) {
      operands[pair] = pairs[pair] << 16;
      operands[pair + Lookup::kPairs] = pairs[pair] & 0xFFFF0000;
    });
  }

  static F32 add(F32 sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }

 private:
  Lookup lookup_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
