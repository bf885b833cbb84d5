// A Dot is one way to multiply, over which the tiles are written. Each derives from one of the three below, and has:
//
//   Sum                        the accumulator: U32 or F32
//   kCodes, kSteps             the codes in a word, and the multiply instructions that it takes
//   Dot(const CodeTable*)
//   expand(words, operands)    a vector of words as kSteps vectors of operands
//   add(sum, weights, x)       sum + weights * x, lane by lane
#pragma once

#include "cpu/isa/lanes.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {

// Totals are int32.
struct Int8Dot {
  static constexpr int kCodes = 4;
  // Added to each weight to make it unsigned: 0 or 128. That needs a correction by row, which is known once the
  // activations are packed; offsetting the activations would need a pass over the weights.
  static constexpr uint32_t kWeightOffset = 0;

  explicit Int8Dot(const CodeTable* /*table*/) {}
};

// Twice an FP4 value is an integer from -12 to 12, so a group's sum is exact in an integer dot product. It also has:
//
//   expand_activations(words, operands)
//   start_for(correction)      the Sum that holds this number
//   value_of(sum)              as I32
struct Fp4Dot {
  static constexpr int kCodes = 8;
};

// Sums are fp32. Each operand is one fp32 value, or two bf16 ones that lie kSteps apart in their word.
struct FloatDot {
  using Sum = F32;
};

template <typename Dot, typename Kind>
constexpr bool kIs = std::is_base_of_v<Kind, Dot>;

}  // namespace qfuse::cpu::QFUSE_TARGET
