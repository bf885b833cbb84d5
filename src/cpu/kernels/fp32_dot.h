// Float8 and FP4 products in fp32, where they are exact, so a fused multiply-add changes no bit.
#pragma once

#include "cpu/kernels.h"
#include "vector.h"

namespace qfuse::cpu::QFUSE_TARGET {

// The values of each quad as bf16: codes 0 and 2 in one word, and codes 1 and 3 in another.
struct Bf16Pairs {
  U32 even;
  U32 odd;
};

// Joins the low and the high bytes of the codes' values, each of which lies where its code did.
inline Bf16Pairs join_bytes(U32 low, U32 high) {
  constexpr uint32_t kLow = 0x00FF00FF;
  return {(low & kLow) | (high << 8 & ~kLow), (low >> 8 & kLow) | (high & ~kLow)};
}

// For a look-up that only copies the sign bit, and so takes HiFloat8's NaN for -0.
inline Bf16Pairs with_nan_for_negative_zero(Bf16Pairs pairs) {
  const auto mend = [](U32 pair) { return pair | as<U32>(as<U16>(pair) == 0x8000); };
  return {mend(pairs.even), mend(pairs.odd)};
}

// A Lookup is made from a CodeTable, and maps a vector of quads to Bf16Pairs.
template <typename Lookup>
class Fp32Dot {
 public:
  using Sum = F32;
  static constexpr int kSteps = 4;
  static constexpr bool kInteger = false;
  static constexpr uint32_t kWeightOffset = 0;

  explicit Fp32Dot(const CodeTable* table) : lookup_(*table) {}

  void expand(U32 codes, U32 (&operands)[kSteps]) const {
    const Bf16Pairs pairs = lookup_(codes);
    operands[0] = pairs.even << 16;
    operands[1] = pairs.odd << 16;
    operands[2] = pairs.even & 0xFFFF0000;
    operands[3] = pairs.odd & 0xFFFF0000;
  }

  static Sum add(Sum sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }

 private:
  Lookup lookup_;
};

}  // namespace qfuse::cpu::QFUSE_TARGET
