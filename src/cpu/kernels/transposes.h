// Turns four vectors of weights, each from a line of its own, into vectors of words.
#pragma once

#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {

// The 128-bit lanes of a vector.
constexpr int kParts = kVectorBytes / 16;

// Transposes each 128-bit lane of four rows by itself, taking an Element from each row in turn.
template <typename Element, typename Pair>
void interleave(U32 (&rows)[4]) {
  const Zipped top = zip<Element>(rows[0], rows[1]);
  const Zipped bottom = zip<Element>(rows[2], rows[3]);
  const Zipped left = zip<Pair>(top.low, bottom.low);
  const Zipped right = zip<Pair>(top.high, bottom.high);
  rows[0] = left.low;
  rows[1] = left.high;
  rows[2] = right.low;
  rows[3] = right.high;
}

// After bytes were interleaved, lane `part` of words[i] holds the columns from 16 * part + 4 * i. This calls
// `take(band, vector)` with the columns in order.
template <typename Take>
void for_each_band(const U32 (&words)[4], const Take& take) {
  unrolled<4 / kParts>([&](int group) {
    U32 square[kParts];
    unrolled<kParts>([&](int i) { square[i] = words[group * kParts + i]; });
    transpose_128(square);
    unrolled<kParts>([&](int part) { take(16 * part / kLanes + group, square[part]); });
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
