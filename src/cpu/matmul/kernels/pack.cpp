// Rearranges weights into panels. A panel is four vectors wide, so it has as many columns as a vector has bytes.
#include "cpu/kernels.h"
#include "cpu/matmul/kernels/transposes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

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

[[gnu::flatten]] void pack_transposed(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip,
                                      uint32_t* panel, int64_t band_stride, Prefetcher& shared_ahead) {
  Prefetcher ahead = shared_ahead;
  for (int64_t band = 0; band < kPanelBands; ++band) {
    for (int64_t first = 0; first < bytes; first += kVectorBytes) {
      uint32_t* const square = panel + band * band_stride + first / kWordBytes * kLanes;
      transpose_square(
          codes + band * kLanes * stride + first, stride,
          [&](int64_t word, U32 vector) { store_bits(vector ^ flip, square + word * kLanes); }, [&] { ahead.fetch(); });
    }
  }
  shared_ahead = ahead;
}

template <bool kInteger>
[[gnu::flatten]] void rescale(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                              const float* column_scales, float row_scale) {
  for_each_vector(count, [=](auto at) {
    const F32 biased = kInteger ? to_float(as<I32>(load_bits<U32>(totals, at) + row_offset + load_bits<U32>(bias, at)))
                                : load_bits<F32>(totals, at) + load_bits<F32>(bias, at);
    store_bits(biased * load_bits<F32>(column_scales, at) * row_scale, totals, at);
  });
}

}  // namespace

void install_packing(Kernels& kernels) {
  kernels.panel_columns = kPanelBands * kLanes;
  kernels.pack_plain = pack_plain;
  kernels.pack_transposed = pack_transposed;
  kernels.transpose_words = transpose_words;
  kernels.rescale_integers = rescale<true>;
  kernels.rescale_floats = rescale<false>;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
