// Turns vectors of weights, each from a line of its own, into vectors of words.
#pragma once

#include "cpu/isa/lanes.h"
#include "cpu/matmul/kernels.h"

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

template <typename Element, typename Pair>
void load_interleaved(const std::byte* first_row, int64_t stride, U32 (&result)[4]) {
  unrolled<4>([&](int row) { result[row] = load_bits<U32>(first_row + row * stride); });
  interleave<Element, Pair>(result);
}

// Transposes kLanes columns by kLanes words. It calls `store(word, vector)` for each word, and `fetch()` once for every
// two cache lines that it reads.
template <typename Store, typename Fetch>
void transpose_square(const std::byte* codes, int64_t stride, const Store& store, const Fetch& fetch) {
  U32 words[kParts][4];
  unrolled<kParts>([&](int part) {
    load_interleaved<uint32_t, uint64_t>(codes + 4 * stride * part, stride, words[part]);
    if (part % 2 == 0) unrolled<(kParts + 1) / 2>([&](int) { fetch(); });
  });
  unrolled<4>([&](int i) {
    U32 square[kParts];
    unrolled<kParts>([&](int part) { square[part] = words[part][i]; });
    transpose_128(square);
    unrolled<kParts>([&](int part) { store(4 * part + i, square[part]); });
    if (kParts == 4) fetch();
  });
}

// As TransposeWords says.
[[gnu::flatten, gnu::noinline]] inline void transpose_words(const std::byte* lines, int64_t stride, int64_t columns,
                                                            int64_t words, uint32_t* result) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t first = 0; first < words; first += kLanes) {
      uint32_t* const square = result + first * kVectorBytes + column;
      transpose_square(
          lines + column * stride + first * kWordBytes, stride,
          [&](int64_t word, U32 vector) { store_bits(vector, square + word * kVectorBytes); }, [] {});
    }
  }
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
