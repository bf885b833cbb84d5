// Rearranges weights into panels. A panel is four vectors wide, so it has as many columns as a vector has bytes.
#include "cpu/kernels.h"
#include "cpu/kernels/transposes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

template <typename Element, typename Pair>
void load_interleaved(const std::byte* first_row, int64_t stride, U32 (&result)[4]) {
  unrolled<4>([&](int row) { result[row] = load_bits<U32>(first_row + row * stride); });
  interleave<Element, Pair>(result);
}

[[gnu::flatten]] void pack_plain(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip, uint32_t* panel,
                                 int64_t band_stride, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t word = 0; word < bytes / kWordBytes; ++word) {
    U32 words[4];
    load_interleaved<uint8_t, uint16_t>(codes + 4 * word * stride, stride, words);
    for_each_band(words, [&](int64_t band, U32 vector) {
      store_bits(vector ^ flip, panel + band * band_stride + word * kLanes);
    });
    unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  }
  shared_ahead = ahead;
}

// Transposes kLanes columns by kLanes words.
void transpose_square(const std::byte* codes, int64_t stride, uint32_t flip, uint32_t* band, Prefetcher& ahead) {
  U32 words[kParts][4];
  unrolled<kParts>([&](int part) {
    load_interleaved<uint32_t, uint64_t>(codes + 4 * stride * part, stride, words[part]);
    if (part % 2 == 0) unrolled<(kParts + 1) / 2>([&](int) { ahead.fetch(); });
  });
  unrolled<4>([&](int i) {
    U32 square[kParts];
    unrolled<kParts>([&](int part) { square[part] = words[part][i]; });
    transpose_128(square);
    unrolled<kParts>([&](int part) { store_bits(square[part] ^ flip, band + (4 * part + i) * kLanes); });
    if (kParts == 4) ahead.fetch();
  });
}

[[gnu::flatten]] void pack_transposed(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip,
                                      uint32_t* panel, int64_t band_stride, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t band = 0; band < kPanelBands; ++band) {
    for (int64_t first = 0; first < bytes; first += kVectorBytes) {
      transpose_square(codes + band * kLanes * stride + first, stride, flip,
                       panel + band * band_stride + first / kWordBytes * kLanes, ahead);
    }
  }
  shared_ahead = ahead;
}

}  // namespace

void install_packing(Kernels& kernels) {
  kernels.panel_columns = kPanelBands * kLanes;
  kernels.pack_plain = pack_plain;
  kernels.pack_transposed = pack_transposed;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
