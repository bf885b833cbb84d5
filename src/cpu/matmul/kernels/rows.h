// Packs one row of one segment of the activations for a Dot, as [step][word].
#pragma once

#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot>
U32 activation(const uint32_t* at_word, int row, int step) {
  return splat(at_word[row * kSegmentSteps + step * kSegmentWords<Dot>]);
}

// Each group of four words starts from minus what the weights' offset will add to it.
template <typename Dot>
void write_starts(const U32 (&operands)[Dot::kSteps], uint32_t* starts) {
  const U32 offsets = splat(Dot::kWeightOffset * 0x01010101U);
  int32_t sums[kLanes];
  store_bits(Dot::value_of(Dot::add(Dot::add(U32{}, offsets, operands[0]), offsets, operands[1])), sums);
  for (int word = 0; word < kLanes; word += 4) {
    starts[word / 4] = Dot::start_for(-(sums[word] + sums[word + 1] + sums[word + 2] + sums[word + 3]), 0);
  }
}

template <typename Dot>
[[gnu::flatten]] uint32_t pack_codes(const std::byte* codes, int64_t depth, const CodeTable& table, uint32_t* packed,
                                     [[maybe_unused]] uint32_t* starts) {
  [[maybe_unused]] const Dot dot(table);
  U32 offsets{};
  for (int64_t word = 0; word < words_in<Dot>(depth); word += kLanes) {
    U32 operands[Dot::kSteps];
    if constexpr (kIs<Dot, Fp4Dot>) {
      Dot::expand_activations(load_bits<U32>(codes + kWordBytes * word), operands);
      write_starts<Dot>(operands, starts + word / 4);
    } else {
      dot.expand(load_bits<U32>(codes + kWordBytes * word), operands);
    }
    if constexpr (kIs<Dot, Int8Dot>) {
      if constexpr (Dot::kWeightOffset != 0)
        offsets = Dot::add(offsets, splat(Dot::kWeightOffset * 0x01010101U), operands[0]);
    }
    unrolled<Dot::kSteps>([&](int step) { store_bits(operands[step], packed + step * kSegmentWords<Dot> + word); });
  }
  return -sum_of_lanes(offsets);
}

template <typename Dot>
[[gnu::flatten]] void pack_values(const uint16_t* __restrict values, int64_t depth, uint32_t* __restrict packed) {
  const int64_t words = words_in<Dot>(depth);
  for (int64_t word = 0; word < words; ++word) {
    unrolled<Dot::kSteps>([&](int step) {
      const uint16_t* const value = values + word * Dot::kCodes + step;
      packed[step * kSegmentWords<Dot> + word] =
          Dot::kSteps == Dot::kCodes ? uint32_t{value[0]} << 16 : value[0] | uint32_t{value[Dot::kSteps]} << 16;
    });
  }
}

template <typename Dot>
constexpr RowPackers kRowPackers = [] {
  RowPackers packers{.words = kSegmentSteps,
                     .interleaved = 1,
                     .padding = 16 * Dot::kCodes,
                     .code_bits = 32 / Dot::kCodes,
                     .has_starts = kIs<Dot, Fp4Dot>,
                     .offset = [](int64_t row, int64_t depth) { return row * kSegmentSteps + words_in<Dot>(depth); },
                     .pack_codes = pack_codes<Dot>};
  if constexpr (kIs<Dot, FloatDot> && Dot::kCodes > 2) packers.pack_values = pack_values<Dot>;
  return packers;
}();

}  // namespace qfuse::cpu::QFUSE_TARGET
