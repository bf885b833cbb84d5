// A DirectProduct, for an Int8Dot whose sums are integers.
#pragma once

#include "cpu/matmul/kernels/activations.h"
#include "cpu/matmul/kernels/transposes.h"
#include "formats/nz.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows>
class Direct {
 public:
  // Lanes run along k. Lines from far apart are read side by side, since memory serves several streams faster than one.
  [[gnu::flatten, gnu::noinline]] static void multiply_transposed(const DirectProduct& job) {
    constexpr int kStreams = kRegisters == 32 || kRows == 1 ? 4 : 2;
    const int64_t apart = job.columns / kStreams;
    for (int64_t column = 0; column < apart; ++column) {
      const std::byte* const lines = job.weights + column * job.line_stride;
      const int64_t between = apart * job.line_stride;
      U32 sums[kRows][kStreams]{};
      const auto add = [&](int64_t byte, int64_t count) {
        unrolled<kStreams>([&](int stream) {
          const std::byte* const place = lines + stream * between + byte;
          __builtin_prefetch(place + kNearBytes);
          U32 words{};
          std::memcpy(&words, place, count);
          add_products(sums, stream, words,
                       [&](int64_t offset) { return load_bits<U32>(activations(job, byte) + offset); });
        });
      };
      int64_t byte = 0;
      for (; byte + kVectorBytes <= job.depth; byte += kVectorBytes) add(byte, kVectorBytes);
      if (byte < job.depth) add(byte, job.depth - byte);
      unrolled<kRows>([&](int row) {
        unrolled<kStreams>([&](int stream) {
          job.totals[row * job.totals_stride + stream * apart + column] = sum_of_lanes(sums[row][stream]);
        });
      });
    }
  }

  // Lanes are columns. A strip is followed along all of k, but long lines are crossed a few at a time.
  [[gnu::flatten, gnu::noinline]] static void multiply_plain(const DirectProduct& job) {
    const bool in_strips = job.line_stride == kStripWidth;
    const int64_t slab = in_strips ? job.depth : 16;
    const int64_t ahead = in_strips ? 4 * kNearBytes : slab * job.line_stride;
    for (int64_t first = 0; first < job.depth; first += slab) {
      const int64_t end = first + slab < job.depth ? first + slab : job.depth;
      for (int64_t column = 0; column < job.columns; column += kVectorBytes) {
        const std::byte* const start = job.weights + column / kStripWidth * job.strip_stride + column % kStripWidth;
        U32 sums[kRows][kPanelBands]{};
        for (int64_t depth = first; depth < end; depth += kWordBytes) {
          U32 words[kPanelBands];
          unrolled<kWordBytes>([&](int line) {
            const std::byte* const place = start + (depth + line) * job.line_stride;
            __builtin_prefetch(place + ahead + (kVectorBytes > kStripWidth ? line % 2 * job.strip_stride : 0), 0, 2);
            words[line] = load_across_strips(place, job.strip_stride);
          });
          interleave<uint8_t, uint16_t>(words);
          unrolled<kPanelBands>([&](int band) {
            add_products(sums, band, words[band],
                         [&](int64_t offset) { return splat(activations(job, depth)[offset]); });
          });
        }
        unrolled<kRows>([&](int row) {
          for_each_band(sums[row], [&](int64_t band, U32 sum) {
            uint32_t* const totals = job.totals + row * job.totals_stride + column + band * kLanes;
            store_bits(first == 0 ? sum : sum + load_bits<U32>(totals), totals);
          });
        });
      }
    }
  }

 private:
  static constexpr int64_t kStripWidth = formats::Nz::kStripWidth;

  static const uint32_t* activations(const DirectProduct& job, uint64_t depth) {
    const uint64_t word = depth / kWordBytes;
    return job.activations + word / kBlockWords<Dot> * kRows * kBlockSteps + word % kBlockWords<Dot>;
  }

  // `operand(offset)` gives the activations that lie this many words after those of row 0 and step 0.
  template <int kChains, typename Operand>
  static void add_products(U32 (&sums)[kRows][kChains], int chain, U32 words, const Operand& operand) {
    U32 weights[Dot::kSteps];
    Dot::expand(words ^ (Dot::kWeightOffset * 0x01010101U), weights);
    unrolled<Dot::kSteps>([&](int step) {
      unrolled<kRows>([&](int row) {
        sums[row][chain] =
            Dot::add(sums[row][chain], weights[step], operand(row * kBlockSteps + step * kBlockWords<Dot>));
      });
    });
  }

  static U32 load_across_strips(const std::byte* place, [[maybe_unused]] int64_t strip_stride) {
#if QFUSE_VECTOR_BYTES == 64
    using Strip [[gnu::vector_size(kStripWidth)]] = uint64_t;
    return as<U32>(__builtin_shufflevector(load_bits<Strip>(place), load_bits<Strip>(place + strip_stride), 0, 1, 2, 3,
                                           4, 5, 6, 7));
#else
    return load_bits<U32>(place);
#endif
  }
};

template <typename Dot>
void multiply_directly(const DirectProduct& job) {
  unrolled<kMostDirectRows>([&](auto index) {
    using Kernel = Direct<Dot, index + 1>;
    if (job.rows == index + 1) job.transposed ? Kernel::multiply_transposed(job) : Kernel::multiply_plain(job);
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
