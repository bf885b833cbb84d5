// Covers a PanelProduct with tiles, for any Dot.
#pragma once

#include "cpu/matmul/kernels/activations.h"
#include "cpu/matmul/kernels/direct.h"
#include "cpu/matmul/kernels/few_rows.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot>
class Tiles {
 public:
  static ProductKernels kernels() {
    ProductKernels result{Dot::kCodes * kBlockWords<Dot>, kFewRows, 0, pack_codes<Dot>, nullptr, multiply};
    if constexpr (kIs<Dot, Int8Dot>) result.weight_flip = Dot::kWeightOffset * 0x01010101U;
    if constexpr (kIs<Dot, Int8Dot> && std::is_same_v<typename Dot::Sum, U32>)
      result.multiply_directly = multiply_directly<Dot>;
    // With shorter vectors the arithmetic is the limit, and making a panel first costs nothing more.
    if constexpr (!kIs<Dot, Int8Dot> && kVectorBytes >= 32) result.multiply_lines = multiply_lines;
    if constexpr (kIs<Dot, FloatDot>) result.pack_values = pack_values<Dot>;
    return result;
  }

 private:
  using Operands = U32[Dot::kSteps];

  static constexpr bool kExpands = Dot::kSteps > 1;
  // Up to this many rows, one tile covers the panel and has registers left to expand each weight as it passes.
  static constexpr int kFewRows = kRegisters == 32 ? (kExpands ? 4 : kRegisterRows) : 2;

  // From this many, a tile's share of the prefetches is so small that it can come in one burst, outside its loop.
  static constexpr int kManyRows = 96;

  // Into the job's spare memory, as [word][step][column].
  [[gnu::flatten, gnu::noinline]] static void expand_panel(const PanelProduct& job, Prefetcher& shared_ahead) {
    const Dot dot(job.table);
    const uint32_t* panel = job.panel;
    const int64_t band_stride = job.band_stride;
    uint32_t* expanded = job.spare;
    Prefetcher ahead = shared_ahead;
    for (int64_t word = job.words; word > 0; --word, panel += kLanes, expanded += Dot::kSteps * kVectorBytes) {
      unrolled<kPanelBands>([&](int vector) {
        if (vector % 2 == 0) ahead.fetch();
        Operands weights;
        dot.expand(load_bits<U32>(panel + vector * band_stride), weights);
        unrolled<Dot::kSteps>(
            [&](int step) { store_bits(weights[step], expanded + step * kVectorBytes + vector * kLanes); });
      });
    }
    shared_ahead = ahead;
  }

  template <int kRows, bool kScaled, bool kFetches = true>
  [[gnu::flatten, gnu::noinline]] static void multiply_expanded(const PanelProduct& job, int64_t first_row,
                                                                Prefetcher& shared_ahead) {
    // FP4's groups are so short that its totals need registers too.
    constexpr int kVectors = kRegisters == 32 && !(kIs<Dot, Fp4Dot> && kRows > 3) ? kPanelBands : 2;
    const uint32_t* const activations = job.activations + first_row * kBlockSteps;
    Prefetcher ahead = shared_ahead;
    for (int64_t column = 0; column < kVectorBytes; column += kVectors * kLanes) {
      const int64_t band_stride = kExpands ? kLanes : job.band_stride;
      const uint32_t* const operands = (kExpands ? job.spare : job.panel) + column / kLanes * band_stride;
      TileSums<Dot, kRows, kVectors> tile(job, first_row, column);
      tile.fetch_next_totals();
      tile.template run<kScaled>([&](int64_t word) {
        if constexpr (kFetches) unrolled<(kVectors * kVectorBytes + 127) / 128>([&](int) { ahead.fetch(); });
        unrolled<Dot::kSteps>([&](int step) {
          const int64_t index = word * Dot::kSteps + step;
          if (step % 2 == 0) __builtin_prefetch(activations + kRows * kBlockSteps + index * kRegisterRows);
          U32 weights[kVectors];
          unrolled<kVectors>([&](int vector) {
            weights[vector] =
                load_bits<U32>(operands + index * (kExpands ? kVectorBytes : kLanes) + vector * band_stride);
          });
          unrolled<kRows>([&](int row) {
            const U32 repeated = activation<Dot>(activations + word, row, step);
            unrolled<kVectors>([&](int vector) { tile.add(row, vector, weights[vector], repeated); });
          });
        });
      });
    }
    shared_ahead = ahead;
  }

  template <bool kScaled>
  static void cover(const PanelProduct& job, Prefetcher& ahead) {
    if (job.rows <= kFewRows) {
      unrolled<kFewRows>([&](auto index) {
        if (job.rows == index + 1) FewRows<Dot, index + 1, kScaled>::multiply_panel(job, ahead);
      });
      return;
    }
    if constexpr (kExpands) expand_panel(job, ahead);
    // Tiles of one or two rows would wait for their own results, so the last two share what is left.
    for (int64_t row = 0; row < job.rows;) {
      const int64_t left = job.rows - row;
      const int64_t rows = left <= kRegisterRows ? left : left < kRegisterRows + 3 ? 4 : kRegisterRows;
      if (kRegisters == 32 && rows == kRegisterRows && job.rows >= kManyRows) {
        ahead.fetch_at_once(job.words * 2);
        multiply_expanded<kRegisterRows, kScaled, kRegisters != 32>(job, row, ahead);
      } else {
        unrolled<kRegisterRows - 2>([&](auto index) {
          if (rows == index + 3) multiply_expanded<index + 3, kScaled>(job, row, ahead);
        });
      }
      row += rows;
    }
  }

  // Calls `body(scaled)` with a constant that says whether the job has group scales.
  template <typename Body>
  static void with_scaling(const PanelProduct& job, const Body& body) {
    if constexpr (kIs<Dot, FloatDot> && Dot::kCodes == 4) {
      job.scaling == Scaling::none ? body(std::false_type()) : body(std::true_type());
    } else {
      // Int8 has no group scales, and FP4 always has.
      body(std::bool_constant<!kIs<Dot, Int8Dot>>());
    }
  }

  static void multiply(const PanelProduct& job, Prefetcher& ahead) {
    with_scaling(job, [&](auto scaled) { cover<scaled>(job, ahead); });
  }

  static void multiply_lines(const PanelProduct& job) {
    with_scaling(job, [&](auto scaled) {
      unrolled<kFewRows>([&](auto index) {
        if (job.rows == index + 1) FewRows<Dot, index + 1, scaled>::multiply_lines(job);
      });
    });
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
