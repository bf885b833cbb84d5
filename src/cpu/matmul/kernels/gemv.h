// A GemvJob, for an Int8Dot whose sums are integers.
#pragma once

#include "cpu/matmul/kernels/panels.h"
#include "cpu/matmul/kernels/rows.h"
#include "formats/nz.h"

namespace qfuse::cpu::QFUSE_TARGET {

constexpr int kGemvRows = 3;

template <typename Dot, int kRows>
class Gemv {
 public:
  // More streams than these would leave too few registers for the sums.
  static constexpr int kStreams = kRegisters == 32 || kRows == 1 ? 4 : 2;

  // Lanes run along k. Lines from far apart are read side by side, since memory serves several streams faster than one.
  [[gnu::flatten, gnu::noinline]] static void multiply_nk(const GemvJob& job) {
    for (int64_t column = 0; column < job.columns / kStreams; ++column)
      multiply_lines(job, 0, column, [](const std::byte* line, int64_t byte) { return line + byte + kNearBytes; });
  }

  // For the rows from `first_row` on, and one line of each stream. `ahead(line, byte)` is what to fetch meanwhile.
  static void multiply_lines(const GemvJob& job, int64_t first_row, int64_t column, const auto& ahead) {
    const int64_t apart = job.columns / kStreams;
    const std::byte* const lines = job.weights.start + column * job.weights.line_stride;
    const int64_t between = apart * job.weights.line_stride;
    U32 sums[kRows][kStreams]{};
    const auto add = [&](int64_t byte, int64_t count) {
      const uint32_t* const x = activations(job, byte) + first_row * kSegmentSteps;
      unrolled<kStreams>([&](int stream) {
        __builtin_prefetch(ahead(lines + stream * between, byte));
        U32 words{};
        std::memcpy(&words, lines + stream * between + byte, count);
        add_products(sums, stream, words, [&](int64_t offset) { return load_bits<U32>(x + offset); });
      });
    };
    int64_t byte = 0;
    for (; byte + kVectorBytes <= job.depth; byte += kVectorBytes) add(byte, kVectorBytes);
    if (byte < job.depth) add(byte, job.depth - byte);
    unrolled<kRows>([&](int row) {
      unrolled<kStreams>([&](int stream) {
        job.totals.values[(first_row + row) * job.totals.stride + stream * apart + column] =
            sum_of_lanes(sums[row][stream]);
      });
    });
  }

  // The same for one of several tiles of rows, each of which fetches its part of the next lines.
  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const GemvJob& job, int64_t first_row, int64_t column) {
    const int64_t start = job.weights.line_stride + job.depth * first_row / job.rows;
    const int64_t pace = 256 * kRows / job.rows + 1;
    multiply_lines(job, first_row, column,
                   [=](const std::byte* line, int64_t byte) { return line + start + (byte * pace >> 8); });
  }

  // Lanes are columns. An NZ strip is followed along all of k, but long lines are crossed a few at a time.
  [[gnu::flatten, gnu::noinline]] static void multiply_kn(const GemvJob& job) {
    const bool in_strips = job.weights.line_stride == kStripWidth;
    const int64_t lines = in_strips ? job.depth : 16;
    const int64_t ahead = in_strips ? 4 * kNearBytes : lines * job.weights.line_stride;
    for (int64_t first = 0; first < job.depth; first += lines) {
      const int64_t end = first + lines < job.depth ? first + lines : job.depth;
      for (int64_t column = 0; column < job.columns; column += kVectorBytes) {
        const std::byte* const start =
            job.weights.start + column / kStripWidth * job.weights.strip_stride + column % kStripWidth;
        U32 sums[kRows][kPanelVectors]{};
        for (int64_t depth = first; depth < end; depth += kWordBytes) {
          U32 words[kPanelVectors];
          unrolled<kWordBytes>([&](int line) {
            const std::byte* const place = start + (depth + line) * job.weights.line_stride;
            __builtin_prefetch(place + ahead + (kVectorBytes > kStripWidth ? line % 2 * job.weights.strip_stride : 0),
                               0, 2);
            words[line] = load_across_strips(place, job.weights.strip_stride);
          });
          interleave<uint8_t, uint16_t>(words);
          unrolled<kPanelVectors>([&](int vector) {
            add_products(sums, vector, words[vector],
                         [&](int64_t offset) { return splat(activations(job, depth)[offset]); });
          });
        }
        unrolled<kRows>([&](int row) {
          for_each_stream(sums[row], [&](int64_t vector, U32 sum) {
            uint32_t* const totals = job.totals.values + row * job.totals.stride + column + vector * kLanes;
            store_bits(first == 0 ? sum : sum + load_bits<U32>(totals), totals);
          });
        });
      }
    }
  }

 private:
  static constexpr int64_t kStripWidth = formats::Nz::kStripWidth;

  static const uint32_t* activations(const GemvJob& job, uint64_t depth) {
    const uint64_t word = depth / kWordBytes;
    return job.x + word / kSegmentWords<Dot> * job.rows * kSegmentSteps + word % kSegmentWords<Dot>;
  }

  // `operand(offset)` gives the activations that lie this many words after those of row 0 and step 0.
  template <int kChains, typename Operand>
  static void add_products(U32 (&sums)[kRows][kChains], int chain, U32 words, const Operand& operand) {
    U32 weights[Dot::kSteps];
    Dot::expand(words ^ (Dot::kWeightOffset * 0x01010101U), weights);
    unrolled<Dot::kSteps>([&](int step) {
      unrolled<kRows>([&](int row) {
        sums[row][chain] =
            Dot::add(sums[row][chain], weights[step], operand(row * kSegmentSteps + step * kSegmentWords<Dot>));
      });
    });
  }
};

constexpr int kGemvTileRows = 5;

// With registers for such a tile, some more rows are still quicker without panels, where lines run along k.
template <typename Dot>
constexpr int kLongGemvRows = kRegisters == 32 && Dot::kSteps == 1 ? 4 * kGemvTileRows : kGemvRows;

template <typename Dot>
void gemv(const GemvJob& job) {
  if constexpr (kGemvRows != kLongGemvRows<Dot>) {
    const int64_t tiles = (job.rows + kGemvTileRows - 1) / kGemvTileRows;
    for (int64_t column = 0; job.rows > kGemvRows && column < job.columns / Gemv<Dot, kGemvTileRows>::kStreams;
         ++column) {
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const int64_t first = tile * job.rows / tiles;
        with_constant<3, kGemvTileRows>((tile + 1) * job.rows / tiles - first,
                                        [&](auto rows) { Gemv<Dot, rows>::multiply_tile(job, first, column); });
      }
    }
  }
  unrolled<kGemvRows>([&](auto index) {
    using Kernel = Gemv<Dot, index + 1>;
    if (job.rows == index + 1) job.weights.along_k ? Kernel::multiply_nk(job) : Kernel::multiply_kn(job);
  });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
