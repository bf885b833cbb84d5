// The Dots for int8 and for FP4 x FP4, over an instruction set's products of small integers.
#pragma once

#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

// `Quads` multiplies four bytes by four in each lane: add(sum, weights, x), whose weights are unsigned if kUnsigned.
template <typename Quads>
struct QuadDot : Int8Dot {
  using Sum = U32;
  static constexpr int kSteps = 1;
  static constexpr uint32_t kWeightOffset = Quads::kUnsigned ? 128 : 0;

  using Int8Dot::Int8Dot;
  static void expand(U32 words, U32 (&operands)[kSteps]) { operands[0] = words; }
  static Sum add(Sum sum, U32 weights, U32 x) { return Quads::add(sum, weights, x); }
};

// What a `Quads` whose lanes are plain int32 sums has besides add().
struct WholeSums {
  static uint32_t start_for(int32_t correction) { return correction; }
  static I32 value_of(U32 sum) { return as<I32>(sum); }
};

template <typename Quads>
class NibbleDot : public Fp4Dot, public Quads {
 public:
  using Sum = U32;
  static constexpr int kSteps = 2;
  static constexpr uint32_t kWeightOffset = Quads::kUnsigned ? 12 : 0;

  explicit NibbleDot(const CodeTable& /*table*/) {}

  static void expand(U32 words, U32 (&operands)[kSteps]) { look_up<kWeightOffset>(words, operands); }
  static void expand_activations(U32 words, U32 (&operands)[kSteps]) { look_up<0>(words, operands); }

 private:
  template <int kAdd>
  static void look_up(U32 words, U32 (&operands)[kSteps]) {
    static constexpr int8_t kDoubled[16]{kAdd, kAdd + 1, kAdd + 2, kAdd + 3, kAdd + 4, kAdd + 6, kAdd + 8, kAdd + 12,
                                         kAdd, kAdd - 1, kAdd - 2, kAdd - 3, kAdd - 4, kAdd - 6, kAdd - 8, kAdd - 12};
    operands[0] = shuffle_bytes(repeat_128(kDoubled), words & 0x0F0F0F0F);
    operands[1] = shuffle_bytes(repeat_128(kDoubled), words >> 4 & 0x0F0F0F0F);
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
