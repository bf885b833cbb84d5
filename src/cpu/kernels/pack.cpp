// Rearranges weights into panels. A panel is four vectors wide, so it has as many columns as a vector has bytes.
#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

constexpr int kParts = kVectorBytes / 16;

// Transposes each 128-bit lane of four rows by itself, taking an Element from each row in turn.
template <typename Element, typename Pair>
void interleave(const std::byte* first_row, int64_t stride, U32 (&result)[4]) {
  const Zipped top = zip<Element>(load_bits<U32>(first_row), load_bits<U32>(first_row + stride));
  const Zipped bottom = zip<Element>(load_bits<U32>(first_row + 2 * stride), load_bits<U32>(first_row + 3 * stride));
  const Zipped left = zip<Pair>(top.low, bottom.low);
  const Zipped right = zip<Pair>(top.high, bottom.high);
  result[0] = left.low;
  result[1] = left.high;
  result[2] = right.low;
  result[3] = right.high;
}

[[gnu::flatten]] void pack_plain(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip, uint32_t* panel,
                                 Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t word = 0; word < bytes / kWordBytes; ++word) {
    U32 words[4];
    interleave<uint8_t, uint16_t>(codes + 4 * word * stride, stride, words);
    // Lane `part` of words[i] now holds the columns from 16 * part + 4 * i.
    unrolled<4 / kParts>([&](int group) {
      U32 square[kParts];
      unrolled<kParts>([&](int i) { square[i] = words[group * kParts + i]; });
      transpose_128(square);
      unrolled<kParts>(
          [&](int part) { store_bits(square[part] ^ flip, panel + word * kVectorBytes + 16 * part + group * kLanes); });
    });
    unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  }
  shared_ahead = ahead;
}

// Transposes kLanes columns by kLanes words.
void transpose_square(const std::byte* codes, int64_t stride, uint32_t flip, uint32_t* panel, Prefetcher& ahead) {
  U32 words[kParts][4];
  unrolled<kParts>([&](int part) {
    interleave<uint32_t, uint64_t>(codes + 4 * stride * part, stride, words[part]);
    if (part % 2 == 0) unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  });
  unrolled<4>([&](int i) {
    U32 square[kParts];
    unrolled<kParts>([&](int part) { square[part] = words[part][i]; });
    transpose_128(square);
    unrolled<kParts>([&](int part) { store_bits(square[part] ^ flip, panel + (4 * part + i) * kVectorBytes); });
    if (kParts == 4) ahead.fetch();
  });
}

[[gnu::flatten]] void pack_transposed(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip,
                                      uint32_t* panel, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t column = 0; column < kVectorBytes; column += kLanes) {
    for (int64_t first = 0; first < bytes; first += kVectorBytes) {
      transpose_square(codes + column * stride + first, stride, flip, panel + first / 4 * kVectorBytes + column, ahead);
    }
  }
  shared_ahead = ahead;
}

}  // namespace

void install_packing(Kernels& kernels) {
  kernels.panel_columns = kVectorBytes;
  kernels.pack_plain = pack_plain;
  kernels.pack_transposed = pack_transposed;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
