// Rearranges weights into the panels that dot.h describes.
#pragma once

#include "cpu/matmul/kernels/dot.h"
#include "formats/nz.h"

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

// From a line of words for each column to [word][kNr]. Both counts are multiples of kLanes.
[[gnu::flatten, gnu::noinline]] inline void transpose_words(const std::byte* lines, int64_t stride, int64_t columns,
                                                            int64_t words, uint32_t* result) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t first = 0; first < words; first += kLanes) {
      uint32_t* const square = result + first * kNr + column;
      transpose_square(
          lines + column * stride + first * kWordBytes, stride,
          [&](int64_t word, U32 vector) { store_bits(vector, square + word * kNr); }, [] {});
    }
  }
}

// After bytes were interleaved, lane `part` of words[i] holds the columns from 16 * part + 4 * i. This calls
// `take(stream, vector)` with the columns in order.
template <typename Take>
void for_each_stream(const U32 (&words)[4], const Take& take) {
  unrolled<4 / kParts>([&](int group) {
    U32 square[kParts];
    unrolled<kParts>([&](int i) { square[i] = words[group * kParts + i]; });
    transpose_128(square);
    unrolled<kParts>([&](int part) { take(16 * part / kLanes + group, square[part]); });
  });
}

// A vector of one line in NZ format.
inline U32 load_across_strips(const std::byte* place, [[maybe_unused]] int64_t strip_stride) {
#if QFUSE_VECTOR_BYTES == 64
  using Strip [[gnu::vector_size(formats::Nz::kStripWidth)]] = uint64_t;
  return as<U32>(
      __builtin_shufflevector(load_bits<Strip>(place), load_bits<Strip>(place + strip_stride), 0, 1, 2, 3, 4, 5, 6, 7));
#else
  return load_bits<U32>(place);
#endif
}

template <bool kInStrips>
[[gnu::flatten]] void pack_from_kn(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip,
                                   std::byte* panel, int64_t stream_stride, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t word = 0; word < bytes / kWordBytes; ++word) {
    U32 words[4];
    unrolled<4>([&](int part) {
      const int64_t line = 4 * word + part;
      words[part] = kInStrips ? load_across_strips(codes + line * formats::Nz::kStripWidth, stride)
                              : load_bits<U32>(codes + line * stride);
    });
    interleave<uint8_t, uint16_t>(words);
    for_each_stream(words, [&](int64_t stream, U32 vector) {
      store_bits(vector ^ flip, panel + stream * stream_stride + word * kVectorBytes);
    });
    unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  }
  shared_ahead = ahead;
}

[[gnu::flatten]] inline void pack_from_nk(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip,
                                          std::byte* panel, int64_t stream_stride, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t stream = 0; stream < kPanelVectors; ++stream) {
    for (int64_t first = 0; first < bytes; first += kVectorBytes) {
      std::byte* const square = panel + stream * stream_stride + first * kLanes;
      transpose_square(
          codes + stream * kLanes * stride + first, stride,
          [&](int64_t word, U32 vector) { store_bits(vector ^ flip, square + word * kVectorBytes); },
          [&] { ahead.fetch(); });
    }
  }
  shared_ahead = ahead;
}

inline void transpose_panel_words(const std::byte* lines, int64_t stride, int64_t words, uint32_t* result) {
  transpose_words(lines, stride, kNr, words, result);
}

constexpr PanelPackers kPanelPackers{pack_from_kn<false>, pack_from_nk, transpose_panel_words, pack_from_kn<true>};

}  // namespace qfuse::cpu::QFUSE_TARGET
