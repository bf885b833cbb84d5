// A PanelJob with so few rows that one tile holds them all, and has registers left to expand weights as they pass.
// It also serves as the first tile of a larger job.
#pragma once

#include "cpu/matmul/kernels/panels.h"
#include "cpu/matmul/kernels/rows.h"
#include "cpu/matmul/kernels/tile_sums.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows, bool kScaled>
class FewRows {
 public:
  // With kKeeps, which is for one segment, it leaves the operands in the job's spare memory, as [word][step][column].
  template <bool kKeeps = false>
  [[gnu::flatten, gnu::noinline]] static void multiply_panel(const PanelJob& job, Prefetcher& shared_ahead) {
    constexpr int kVectors = kRows * kPanelVectors + 8 <= kRegisters ? kPanelVectors : 2;
    const Dot dot(*job.table);
    const int64_t stream_stride = job.weights.stride / kWordBytes;
    const bool past_caches = !kKeeps && job.weights.past_caches;
    Prefetcher ahead = shared_ahead;
    for_each_segment(job, [&](const PanelJob& segment, int64_t first_word) {
      for (int64_t column = 0; column < kNr; column += kVectors * kLanes) {
        const uint32_t* const panel = reinterpret_cast<const uint32_t*>(job.weights.start) +
                                      column / kLanes * stream_stride + first_word * kLanes;
        multiply_segment<kVectors, kKeeps>(dot, segment, column, [&](int64_t word, int vector) {
          const uint32_t* const words = panel + vector * stream_stride + word * kLanes;
          fetch_along_stream(words, vector, past_caches, ahead);
          return load_bits<U32>(words);
        });
      }
    });
    shared_ahead = ahead;
  }

  // Follows a few lines along k. Memory is slow to serve so many side by side, so where the next ones are one short
  // run, it fetches those in order. Otherwise it fetches a little way ahead in each line, and then in the next ones.
  [[gnu::flatten, gnu::noinline]] static void multiply_in_place(const PanelJob& job) {
    constexpr int64_t kAheadBytes = 8 * kCacheLine;
    const Dot dot(*job.table);
    const int64_t stride = job.weights.stride;
    uint32_t* const words = job.spare;
    const int64_t line_bytes = words_in<Dot>(job.depth) * kWordBytes;
    const bool short_run = stride == line_bytes && kLines * stride <= 128 * kKiB;
    for (int64_t column = 0; column < kNr; column += kLines) {
      const std::byte* const lines = job.weights.start + column * stride;
      for_each_segment(job, [&](const PanelJob& segment, int64_t first_word) {
        const int64_t byte = first_word * kWordBytes;
        transpose_words(lines + byte, stride, kLines, words_in<Dot>(segment.depth), words);
        const std::byte* const ahead =
            short_run
                ? lines + kLines * stride + first_word * kVectorBytes
                : lines + byte + kAheadBytes + (byte + kAheadBytes < line_bytes ? 0 : kLines * stride - line_bytes);
        multiply_segment<kLineVectors, false>(dot, segment, column, [&](uint64_t word, int vector) {
          constexpr int kVectorsPerLine = kSegmentWords<Dot> / kLanes;
          const uint64_t index = word * kLineVectors + vector;
          fetch_into_l2(short_run ? ahead + vector * kLanes * stride + word * kVectorBytes
                                  : ahead + index / kVectorsPerLine * stride + index % kVectorsPerLine * kVectorBytes);
          return load_bits<U32>(words + word * kNr + vector * kLanes);
        });
      });
    }
  }

 private:
  // More lines at once were slower to fetch from memory, and fewer leave the multipliers waiting for their own sums.
  static constexpr int kLineVectors = kLanes == 16 ? 2 : kPanelVectors;
  static constexpr int kLines = kLineVectors * kLanes;

  // Calls `body(segment, first_word)` with a job for each segment.
  template <typename Body>
  static void for_each_segment(const PanelJob& job, const Body& body) {
    constexpr int64_t kKc = Dot::kCodes * kSegmentWords<Dot>;
    PanelJob segment = job;
    for (int64_t first = 0; first < job.depth; first += kKc) {
      segment.depth = job.depth - first < kKc ? job.depth - first : kKc;
      body(segment, words_in<Dot>(first));
      segment.totals.first = false;
      segment.x.codes += job.x.rows_per_segment * kSegmentSteps;
      if constexpr (kScaled) {
        segment.x.scales += job.x.rows_per_segment * kMaxSegmentGroups;
        if constexpr (kRowPackers<Dot>.has_starts) segment.x.starts += job.x.rows_per_segment * kMaxSegmentGroups;
        segment.scales.of_blocks += kKc / kBlockSide;
        segment.scales.of_columns += kKc / kMxDepth / kWordBytes * kNr;
      }
    }
  }

  // `load(word, vector)` gives the weights.
  template <int kVectors, bool kKeeps, typename Load>
  static void multiply_segment(const Dot& dot, const PanelJob& segment, int64_t column, const Load& load) {
    TileSums<Dot, kRows, kVectors> tile(segment, 0, column);
    uint32_t* const kept = segment.spare + column;
    tile.template run<kScaled>([&](int64_t word) {
      unrolled<kVectors>([&](int vector) {
        U32 weights[Dot::kSteps];
        dot.expand(load(word, vector), weights);
        unrolled<Dot::kSteps>([&](int step) {
          if constexpr (kKeeps) store_bits(weights[step], kept + (word * Dot::kSteps + step) * kNr + vector * kLanes);
          unrolled<kRows>([&](int row) {
            tile.add(row, vector, weights[step], activation<Dot>(segment.x.codes + word, row, step));
          });
        });
      });
    });
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
