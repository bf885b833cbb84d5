// A PanelProduct with so few rows that one tile holds them all, and has registers left to expand weights as they pass.
#pragma once

#include "cpu/matmul/kernels/activations.h"
#include "cpu/matmul/kernels/tile_sums.h"
#include "cpu/matmul/kernels/transposes.h"
#include "problem/quantized.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows, bool kScaled>
class FewRows {
 public:
  [[gnu::flatten, gnu::noinline]] static void multiply_panel(const PanelProduct& job, Prefetcher& shared_ahead) {
    const Dot dot(job.table);
    const int64_t band_stride = job.band_stride;
    Prefetcher ahead = shared_ahead;
    for_each_block(job, [&](const PanelProduct& block, int64_t first_word) {
      const uint32_t* const panel = job.panel + first_word * kLanes;
      multiply_block<kPanelBands>(dot, block, 0, [&](int64_t word, int vector) {
        const uint32_t* const words = panel + vector * band_stride + word * kLanes;
        __builtin_prefetch(words + kNearBytes / kWordBytes);
        if (vector * kVectorBytes % kCacheLine == 0) ahead.fetch();
        return load_bits<U32>(words);
      });
    });
    shared_ahead = ahead;
  }

  // Follows a few lines along k, and fetches a little way ahead in each, or else in the lines that come next.
  [[gnu::flatten, gnu::noinline]] static void multiply_lines(const PanelProduct& job) {
    constexpr int64_t kAheadBytes = 4 * kCacheLine;
    const Dot dot(job.table);
    const int64_t stride = job.line_stride;
    uint32_t* const words = job.spare;
    const int64_t line_bytes = job.words * kWordBytes;
    for (int64_t column = 0; column < kVectorBytes; column += kLines) {
      const std::byte* const lines = job.lines + column * stride;
      for_each_block(job, [&](const PanelProduct& block, int64_t first_word) {
        const int64_t byte = first_word * kWordBytes;
        transpose_words(lines + byte, stride, kLines, block.words, words);
        const std::byte* const ahead =
            lines + byte + kAheadBytes + (byte + kAheadBytes < line_bytes ? 0 : kLines * stride - line_bytes);
        multiply_block<kLineVectors>(dot, block, column, [&](uint64_t word, int vector) {
          constexpr int kVectorsPerLine = kBlockWords<Dot> / kLanes;
          const uint64_t index = word * kLineVectors + vector;
          __builtin_prefetch(ahead + index / kVectorsPerLine * stride + index % kVectorsPerLine * kVectorBytes, 0, 2);
          return load_bits<U32>(words + word * kVectorBytes + vector * kLanes);
        });
      });
    }
  }

 private:
  // More lines at once were slower to fetch from memory, and fewer leave the multipliers waiting for their own sums.
  static constexpr int kLineVectors = kLanes == 16 ? 2 : kPanelBands;
  static constexpr int kLines = kLineVectors * kLanes;

  // Calls `body(block, first_word)` with a job for each block.
  template <typename Body>
  static void for_each_block(const PanelProduct& job, const Body& body) {
    constexpr int64_t kSides = Dot::kCodes * kBlockWords<Dot> / kBlockSide;
    PanelProduct block = job;
    for (int64_t word = 0; word < job.words; word += kBlockWords<Dot>) {
      block.words = job.words - word < kBlockWords<Dot> ? job.words - word : kBlockWords<Dot>;
      body(block, word);
      block.first = false;
      block.activations += block.rows_per_block * kBlockSteps;
      block.row_scales += block.rows_per_block * kMaxBlockGroups;
      block.row_starts += block.rows_per_block * kMaxBlockGroups;
      block.block_scales += kSides;
      block.exponents += kSides * kVectorBytes;
    }
  }

  // `load(word, vector)` gives the weights.
  template <int kVectors, typename Load>
  static void multiply_block(const Dot& dot, const PanelProduct& block, int64_t column, const Load& load) {
    TileSums<Dot, kRows, kVectors> tile(block, 0, column);
    tile.template run<kScaled>([&](int64_t word) {
      unrolled<kVectors>([&](int vector) {
        U32 weights[Dot::kSteps];
        dot.expand(load(word, vector), weights);
        unrolled<Dot::kSteps>([&](int step) {
          unrolled<kRows>([&](int row) {
            tile.add(row, vector, weights[step], activation<Dot>(block.activations + word, row, step));
          });
        });
      });
    });
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
