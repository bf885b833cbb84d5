// The Dots for int8 and for FP4 x FP4, over an instruction set's products of small integers.
#pragma once

#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

// `Quads` multiplies four bytes by four in each lane: add(sum, weights, x), whose weights are unsigned if kUnsigned.
template <typename Quads>
struct QuadDot : Int8Dot, Quads {
  using Sum = U32;
  static constexpr int kSteps = 1;
  static constexpr uint32_t kWeightOffset = Quads::kUnsigned ? 128 : 0;

  using Int8Dot::Int8Dot;
  static void expand(U32 words, U32 (&operands)[kSteps]) { operands[0] = words; }
};

// What a `Quads` whose lanes are plain int32 sums has besides add().
struct WholeSums {
  static uint32_t start_for(int32_t lower, int32_t upper) { return lower + upper; }
  static I32 value_of(U32 sum) { return as<I32>(sum); }
};

// The even and the odd FP4 codes of each word, as bytes that hold twice their values plus kAdd.
template <int kAdd>
void double_fp4(U32 words, U32 (&bytes)[2]) {
  static constexpr int8_t kDoubled[16]{kAdd, kAdd + 1, kAdd + 2, kAdd + 3, kAdd + 4, kAdd + 6, kAdd + 8, kAdd + 12,
                                       kAdd, kAdd - 1, kAdd - 2, kAdd - 3, kAdd - 4, kAdd - 6, kAdd - 8, kAdd - 12};
  bytes[0] = shuffle_bytes(repeat_128(kDoubled), words & 0x0F0F0F0F);
  bytes[1] = shuffle_bytes(repeat_128(kDoubled), words >> 4 & 0x0F0F0F0F);
}

template <typename Quads>
class NibbleDot : public Fp4Dot, public Quads {
 public:
  using Sum = U32;
  static constexpr int kSteps = 2;
  static constexpr uint32_t kWeightOffset = Quads::kUnsigned ? 12 : 0;

  explicit NibbleDot(const CodeTable& /*table*/) {}

  static void expand(U32 words, U32 (&operands)[kSteps]) { double_fp4<kWeightOffset>(words, operands); }
  static void expand_activations(U32 words, U32 (&operands)[kSteps]) { double_fp4<0>(words, operands); }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
