// A whole kernel for any Dot: it covers a job with register tiles, and fills in the record.
#pragma once

#include "cpu/matmul/kernels/few_rows.h"
#include "cpu/matmul/kernels/gemv.h"
#include "cpu/matmul/kernels/rows.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <bool kInteger>
[[gnu::flatten]] void rescale(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                              const float* column_scales, float row_scale) {
  for_each_vector(count, [=](auto at) {
    const F32 biased = kInteger ? to_float(as<I32>(load_bits<U32>(totals, at) + row_offset + load_bits<U32>(bias, at)))
                                : load_bits<F32>(totals, at) + load_bits<F32>(bias, at);
    store_bits(biased * load_bits<F32>(column_scales, at) * row_scale, totals, at);
  });
}

// Calls `body(first_row, rows)` for three rows or more. A tile of one or two would wait for its own results, so the
// last two tiles share what is left.
template <typename Body>
void for_each_register_tile(int64_t all_rows, const Body& body) {
  for (int64_t row = 0; row < all_rows;) {
    const int64_t left = all_rows - row;
    const int64_t rows = left <= kMr ? left : left < kMr + 3 ? 4 : kMr;
    with_constant<3, kMr>(rows, [&](auto count) { body(row, count); });
    row += rows;
  }
}

// The padding covers a last group of 32, which the kernels for groups read whole.
constexpr PanelLayout panel_layout(uint32_t flip) {
  return {.nr = kNr,
          .kr = kWordBytes,
          .streams = kPanelVectors,
          .padding = kVectorBytes < 32 ? 32 : kVectorBytes,
          .flip = flip};
}

// `RowDot` expands the activations, where the Dot can expand only its own weights.
template <typename Dot, typename RowDot = Dot>
class Tiles {
 public:
  static MatmulKernel record() {
    MatmulKernel kernel{.x_types = Dot::kXTypes,
                        .weight_types = Dot::kWeightTypes,
                        .scalings = Dot::kScalings,
                        .panel = panel_layout(0),
                        .panel_packers = kPanelPackers,
                        .row_packers = kRowPackers<RowDot>,
                        .mr = kMr,
                        .kc = Dot::kCodes * kSegmentWords<Dot>,
                        .few_rows = kFewRows,
                        .gemv_rows = 0,
                        .multiply = multiply,
                        .rescale = rescale<kIs<Dot, Int8Dot>>};
    if constexpr (kIs<Dot, Int8Dot>) kernel.panel.flip = Dot::kWeightOffset * 0x01010101U;
    if constexpr (kIs<Dot, Int8Dot> && std::is_same_v<typename Dot::Sum, U32>) {
      kernel.gemv_rows = kGemvRows;
      kernel.long_gemv_rows = kLongGemvRows<Dot>;
      kernel.gemv = gemv<Dot>;
    }
    // With shorter vectors the arithmetic is the limit, and making a panel first costs nothing more.
    if constexpr (!kIs<Dot, Int8Dot> && kVectorBytes >= 32) kernel.multiply_in_place = multiply_in_place;
    return kernel;
  }

 private:
  using Operands = U32[Dot::kSteps];

  static constexpr bool kExpands = Dot::kSteps > 1;
  // Up to this many rows, a tile has registers left to expand each weight as it passes. Int8 needs no tables for that.
  static constexpr int kFewRows = kIs<Dot, Int8Dot> && Dot::kSteps <= 2 ? kMr : kRegisters == 32 ? 4 : 2;

  // From this many, a tile's share of the prefetches is so small that it can come in one burst, outside its loop.
  static constexpr int kManyRows = 96;

  // Into the job's spare memory, as [word][step][column].
  [[gnu::flatten, gnu::noinline]] static void expand_panel(const PanelJob& job, Prefetcher& shared_ahead) {
    const Dot dot(*job.table);
    const auto* panel = reinterpret_cast<const uint32_t*>(job.weights.start);
    const int64_t stream_stride = job.weights.stride / kWordBytes;
    uint32_t* expanded = job.spare;
    Prefetcher ahead = shared_ahead;
    for (int64_t word = words_in<Dot>(job.depth); word > 0; --word, panel += kLanes, expanded += Dot::kSteps * kNr) {
      unrolled<kPanelVectors>([&](int vector) {
        if (vector % 2 == 0) ahead.fetch();
        Operands weights;
        dot.expand(load_bits<U32>(panel + vector * stream_stride), weights);
        unrolled<Dot::kSteps>([&](int step) { store_bits(weights[step], expanded + step * kNr + vector * kLanes); });
      });
    }
    shared_ahead = ahead;
  }

  template <int kRows, bool kScaled, bool kFetches = true>
  [[gnu::flatten, gnu::noinline]] static void multiply_expanded(const PanelJob& job, int64_t first_row,
                                                                Prefetcher& shared_ahead) {
    // FP4's groups are so short that its totals need registers too.
    constexpr int kVectors = kRegisters == 32 && !(kIs<Dot, Fp4Dot> && kRows > 3) ? kPanelVectors : 2;
    const uint32_t* const activations = job.x.codes + first_row * kSegmentSteps;
    Prefetcher ahead = shared_ahead;
    for (int64_t column = 0; column < kNr; column += kVectors * kLanes) {
      const int64_t stream_stride = kExpands ? kLanes : job.weights.stride / kWordBytes;
      const uint32_t* const operands = (kExpands ? job.spare : reinterpret_cast<const uint32_t*>(job.weights.start)) +
                                       column / kLanes * stream_stride;
      TileSums<Dot, kRows, kVectors> tile(job, first_row, column);
      tile.fetch_next_totals();
      tile.template run<kScaled>([&](int64_t word) {
        if constexpr (kFetches) unrolled<(kVectors * kVectorBytes + 127) / 128>([&](int) { ahead.fetch(); });
        unrolled<Dot::kSteps>([&](int step) {
          const int64_t index = word * Dot::kSteps + step;
          if (step % 2 == 0) __builtin_prefetch(activations + kRows * kSegmentSteps + index * kMr);
          U32 weights[kVectors];
          unrolled<kVectors>([&](int vector) {
            weights[vector] = load_bits<U32>(operands + index * (kExpands ? kNr : kLanes) + vector * stream_stride);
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
  static void cover(const PanelJob& job, Prefetcher& ahead) {
    if (job.rows <= kFewRows)
      return with_constant<1, kFewRows>(job.rows,
                                        [&](auto rows) { FewRows<Dot, rows, kScaled>::multiply_panel(job, ahead); });
    // Where expanding is much of the work, the first tile does it. Shuffles and multiplications then run side by side.
    int64_t first = 0;
    if constexpr (kExpands && kIs<Dot, FloatDot> && kRegisters == 32) {
      if (job.rows >= kFewRows + 3 && job.rows < kManyRows) first = kFewRows;
      if (first > 0) FewRows<Dot, kFewRows, kScaled>::template multiply_panel<true>(job, ahead);
    }
    if (kExpands && first == 0) expand_panel(job, ahead);
    for_each_register_tile(job.rows - first, [&](int64_t index, auto rows) {
      const int64_t row = first + index;
      if constexpr (kRegisters == 32 && rows == kMr) {
        if (job.rows >= kManyRows) {
          ahead.fetch_at_once(words_in<Dot>(job.depth) * 2);
          return multiply_expanded<kMr, kScaled, false>(job, row, ahead);
        }
      }
      multiply_expanded<rows, kScaled>(job, row, ahead);
    });
  }

  // Calls `body(scaled)` with a constant that says whether the job has group scales.
  template <typename Body>
  static void with_scaling(const PanelJob& job, const Body& body) {
    constexpr EnumSet<Scaling> kScalings = Dot::kScalings;
    if constexpr (kScalings.contains(Scaling::none)) {
      if (job.scales.scaling == Scaling::none) return body(std::false_type());
    }
    if constexpr (kScalings.meets({Scaling::block, Scaling::mx})) body(std::true_type());
  }

  static void multiply(const PanelJob& job, Prefetcher& ahead) {
    with_scaling(job, [&](auto scaled) { cover<scaled>(job, ahead); });
  }

  static void multiply_in_place(const PanelJob& job) {
    with_scaling(job, [&](auto scaled) {
      with_constant<1, kFewRows>(job.rows, [&](auto rows) { FewRows<Dot, rows, scaled>::multiply_in_place(job); });
    });
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
