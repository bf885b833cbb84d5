// Most CPUs multiply small numbers in one way: each 32-bit lane takes a few codes along k from each side, and adds
// their products to its own sum. tiles.h writes a whole kernel once for all such instructions, over a Dot.
//
// A word is four bytes of one column's weights along k. A panel is four vectors wide, and each vector of columns is a
// stream, as [word][column]. A step is one multiply instruction, and a word takes one to eight. A row of a segment is
// packed as [step][word], with kSegmentSteps operands in all.
//
// A Dot derives from one of the kinds below, which say what operands it takes, and has:
//
//   Sum                        the accumulator: U32 or F32
//   kCodes, kSteps             the codes in a word, and the multiply instructions that it takes
//   Dot(const CodeTable&)
//   expand(words, operands)    a vector of words as kSteps vectors of operands
//   add(sum, weights, x)       sum + weights * x, lane by lane
#pragma once

#include "cpu/isa/lanes.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kPanelVectors = 4;
constexpr int64_t kNr = kPanelVectors * kLanes;
constexpr int kMr = 6;
constexpr int64_t kSegmentSteps = 128;

template <typename Dot>
constexpr int64_t kSegmentWords = kSegmentSteps / Dot::kSteps;

// The words that hold `depth` codes.
template <typename Dot>
int64_t words_in(int64_t depth) {
  return static_cast<int64_t>((static_cast<uint64_t>(depth) + Dot::kCodes - 1) / Dot::kCodes);
}

// For a kernel of few rows, at each vector of weights. A packed weight's streams go on in the next panel, so only a
// panel that was made for this job needs the window's prefetcher.
[[gnu::always_inline]] inline void fetch_along_stream(const uint32_t* words, int vector, bool past_caches,
                                                      Prefetcher& ahead) {
  fetch_line(words + kKiB / kWordBytes, past_caches);
  if (!past_caches && vector * kVectorBytes % kCacheLine == 0) ahead.fetch();
}

// Calls `body(value)` with the value as a constant.
template <int kLeast, int kMost, typename Body>
void with_constant(int64_t value, const Body& body) {
  unrolled<kMost - kLeast + 1>([&](auto index) {
    if (value == kLeast + index) body(std::integral_constant<int, kLeast + index>());
  });
}

// Totals are int32. For group_tiles.h it also has:
//
//   value_of(sum)              as I32
//   start_for(lower, upper)    only with an offset: the Sum that holds these two, the first on the side of a word's
//                              lower two products
struct Int8Dot {
  static constexpr TypeSet kXTypes = DataType::int8;
  static constexpr TypeSet kWeightTypes = DataType::int8;
  static constexpr EnumSet<Scaling> kScalings = Scaling::none;
  static constexpr int kCodes = 4;
  // Added to each weight to make it unsigned: 0 or 128. That needs a correction by row, which is known once the
  // activations are packed; offsetting the activations would need a pass over the weights.
  static constexpr uint32_t kWeightOffset = 0;

  explicit Int8Dot(const CodeTable& /*table*/) {}
};

// Twice an FP4 value is an integer from -12 to 12, so a group's sum is exact in an integer dot product. It also has:
//
//   expand_activations(words, operands)
//   value_of and start_for, as above
struct Fp4Dot {
  static constexpr TypeSet kXTypes = DataType::e2m1;
  static constexpr TypeSet kWeightTypes = DataType::e2m1;
  static constexpr EnumSet<Scaling> kScalings = Scaling::mx;
  static constexpr int kCodes = 8;
};

// Sums are fp32. Each operand is one fp32 value, or two bf16 ones that lie kSteps apart in their word.
struct FloatDot {
  using Sum = F32;
  static constexpr TypeSet kAllXTypes = kFloat8Types | kFloat4Types | DataType::bfloat16;
};

// One for weights that have this many codes in a word.
template <int kCodesInWord>
struct FloatDotFor : FloatDot {
  static constexpr int kCodes = kCodesInWord;
  // FP4 x FP4 is left to an Fp4Dot, which is twice as fast and may have been entered earlier.
  static constexpr TypeSet kXTypes = kCodes == 4 ? kAllXTypes : kFloat8Types | DataType::bfloat16;
  static constexpr TypeSet kWeightTypes = kFloatCodeTypes<32 / kCodes>;
  static constexpr auto kScalings = kCodes == 4 ? EnumSet(Scaling::none, Scaling::block, Scaling::mx) : Scaling::mx;
};

template <typename Dot, typename Kind>
constexpr bool kIs = std::is_base_of_v<Kind, Dot>;

}  // namespace qfuse::cpu::QFUSE_TARGET
