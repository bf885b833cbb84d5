// A whole kernel for int8 activations with a scale for each 32 along k, times int8, int4 or FP4 weights.
//
// A group's sum of products is an exact integer. It becomes a float, is multiplied by (row scale * column scale), and
// joins the total, one group after the other. So the kernel is free to get that integer in whichever way is quickest:
//
//   sum((w - z) * x) = sum((w + offset) * x) - (z + offset) * sum(x)
//
// An offset makes the weights unsigned, for instructions that want them so. Where what must be taken off is the same
// for all columns, the sum starts from it, which costs nothing. Many rows of int4 get there by subtracting the zero
// points while the panel is expanded. Otherwise it takes one more multiplication for each group.
//
// The panels are those of dot.h. `Dot` is an Int8Dot, and `Codes` one of the kinds in group_weights.h.
#pragma once

#include "cpu/matmul/kernels/group_weights.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {

// A row of packed activations, in words, for a Dot whose word takes kSteps. Each group is its operands, the start of
// its sums, and -sum(x).
template <int kSteps>
struct GroupRows {
  static constexpr int kStart = 8 * kSteps;
  static constexpr int kNegatedSum = kStart + 1;
  static constexpr int64_t kGroupWords = kStart + 2;
  static constexpr int64_t kRowWords = kSegmentSteps / kStart * kGroupWords;
};

template <typename Dot, template <typename> typename CodesFor>
class GroupTiles {
 public:
  static MatmulKernel record() {
    return {.x_types = DataType::int8,
            .weight_types = Codes::kType,
            .scalings = Scaling::groups,
            .panel = panel_layout(Codes::kFlip),
            .panel_packers = kPanelPackers,
            .row_packers = {.words = kRowWords,
                            .interleaved = 1,
                            .padding = kMxDepth,
                            .code_bits = 8,
                            .has_starts = false,
                            .offset = [](int64_t row,
                                         int64_t depth) { return row * kRowWords + depth / kMxDepth * kGroupWords; },
                            .pack_codes = pack_row},
            .mr = kMr,
            .kc = kGroups * kMxDepth,
            .few_rows = kFewRows,
            .gemv_rows = 0,
            .multiply = multiply,
            .rescale = rescale<false>};
  }

 private:
  using Codes = CodesFor<Dot>;
  using Columns = ColumnScales<Codes::kType == DataType::e2m1>;
  using Sum = typename Dot::Sum;
  using Rows = GroupRows<Dot::kSteps>;

  static constexpr bool kInt4 = Codes::kType == DataType::int4;
  static constexpr int kWordSteps = Codes::kWords * Dot::kSteps;
  static constexpr int kGroupSteps = 8 * Dot::kSteps;
  static constexpr int kPanelWords = kGroupSteps / kWordSteps;  // in a group
  static constexpr int kGroups = kSegmentSteps / kGroupSteps;   // in a segment
  static constexpr bool kExpands = kWordSteps > 1;
  static constexpr int kFewRows = kRegisters == 32 ? kMr : 4;

  // The offset that a group's start takes off. For int4 it is that of an expanded panel, which holds w - z.
  static constexpr int kStartOffset = !kInt4 ? Codes::kOffset : Dot::kWeightOffset != 0 ? 15 : 0;

  static constexpr int kStart = Rows::kStart;
  static constexpr int kNegatedSum = Rows::kNegatedSum;
  static constexpr int64_t kGroupWords = Rows::kGroupWords;
  static constexpr int64_t kRowWords = Rows::kRowWords;

  [[gnu::flatten]] static uint32_t pack_row(const std::byte* codes, int64_t depth, const CodeTable& /*table*/,
                                            uint32_t* packed, uint32_t* /*starts*/) {
    using Part [[gnu::vector_size(16)]] = uint8_t;
    using Pairs [[gnu::vector_size(16)]] = int16_t;
    using UnsignedPairs [[gnu::vector_size(16)]] = uint16_t;
    for (const std::byte* const end = codes + depth; codes < end; codes += kMxDepth, packed += kGroupWords) {
      Pairs sums{};
      unrolled<2>([&](int half) {
        Part part;
        std::memcpy(&part, codes + half * sizeof part, sizeof part);
        // A word of 4-bit weights splits into its even and its odd codes.
        if constexpr (Codes::kWords == 2)
          part = __builtin_shufflevector(part, part, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
        sums += (as<Pairs>(as<UnsignedPairs>(part) << 8) >> 8) + (as<Pairs>(part) >> 8);
        store_operands(part, packed + half * kGroupSteps / 2);
      });
      // Some Dots add a word's lower and upper two products apart.
      sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
      sums += __builtin_shufflevector(sums, sums, 2, 3, 0, 1, 2, 3, 0, 1);
      if constexpr (kStartOffset != 0)
        packed[kStart] = Dot::start_for(-kStartOffset * sums[0], -kStartOffset * sums[1]);
      packed[kNegatedSum] = -(sums[0] + sums[1]);
    }
    return 0;
  }

  // Four words of activations, as [word][step].
  static void store_operands(auto part, uint32_t* operands) {
    if constexpr (Dot::kSteps == 1) {
      std::memcpy(operands, &part, sizeof part);
    } else {
      U32 steps[Dot::kSteps];
      Dot::expand(repeat_128(&part), steps);
      unrolled<4 * Dot::kSteps>([&](int index) { operands[index] = steps[index % Dot::kSteps][index / Dot::kSteps]; });
    }
  }

  static void expand(U32 words, U32 (&operands)[kWordSteps], Octets added = Octets{}) {
    U32 bytes[Codes::kWords];
    Codes::split(words, bytes);
    unrolled<Codes::kWords>([&](int word) {
      U32 steps[Dot::kSteps];
      Dot::expand(as<U32>(as<Octets>(bytes[word]) + added), steps);
      unrolled<Dot::kSteps>([&](int step) { operands[word * Dot::kSteps + step] = steps[step]; });
    });
  }

  // A register tile. Its totals stay in registers too where there is room.
  template <int kRows, int kVectors>
  class Tile {
   public:
    Tile(const Totals& totals, int64_t row, int64_t column)
        : stride_(totals.stride), totals_(totals.values + row * stride_ + column) {
      if (totals.first) for_each([&](int row, int vector) { store_bits(F32{}, total(row, vector)); });
      if constexpr (kHolds)
        for_each([&](int row, int vector) { held_[row][vector] = load_bits<F32>(total(row, vector)); });
    }

    template <bool kOffset>
    void start_group(const uint32_t* x) {
      for_each([&](int row, int vector) {
        sums_[row][vector] = kOffset ? as<Sum>(splat(x[row * kRowWords + kStart])) : Sum{};
      });
    }

    void add(int row, int vector, U32 weights, const uint32_t* x) {
      sums_[row][vector] = Dot::add(sums_[row][vector], weights, splat(x[row * kRowWords]));
    }

    // `scales(vector)` and `factors(vector)` are the columns'. Without kCorrects, the sums are right as they are.
    template <bool kCorrects>
    void finish_group(const uint32_t* x, const float* row_scales, const auto& scales, const auto& factors) {
      asm("" : "+r"(totals_));  // Or the compiler keeps every total's address on the stack.
      unrolled<kVectors>([&](int vector) {
        const F32 scale = scales(vector);
        const I32 factor = kCorrects ? factors(vector) : I32{};
        unrolled<kRows>([&](int row) {
          I32 sum = Dot::value_of(sums_[row][vector]);
          if constexpr (kCorrects) sum += factor * as<I32>(splat(x[row * kRowWords + kNegatedSum]));
          const F32 both = scale * splat(row_scales[row * kMaxSegmentGroups]);
          if constexpr (kHolds) {
            held_[row][vector] = multiply_add(to_float(sum), both, held_[row][vector]);
          } else {
            store_bits(multiply_add(to_float(sum), both, load_bits<F32>(total(row, vector))), total(row, vector));
          }
        });
      });
    }

    void finish() {
      if constexpr (kHolds) for_each([&](int row, int vector) { store_bits(held_[row][vector], total(row, vector)); });
    }

   private:
    static constexpr bool kHolds = 2 * kRows * kVectors + 8 <= kRegisters;

    static void for_each(const auto& body) {
      unrolled<kRows>([&](int row) { unrolled<kVectors>([&](int vector) { body(row, vector); }); });
    }
    [[nodiscard]] uint32_t* total(int row, int vector) const { return totals_ + row * stride_ + vector * kLanes; }

    int64_t stride_;
    uint32_t* totals_;
    Sum sums_[kRows][kVectors];
    F32 held_[kRows][kVectors];
  };

  static int64_t groups_in(int64_t depth) { return (depth + kMxDepth - 1) / kMxDepth; }

  // Decodes each weight in registers, over any number of segments.
  template <int kRows>
  [[gnu::flatten, gnu::noinline]] static void multiply_few(const PanelJob& job, Prefetcher& shared_ahead) {
    constexpr int kVectors = kRows * kPanelVectors + 8 <= kRegisters ? kPanelVectors : 2;
    const int64_t stream_words = job.weights.stride / kWordBytes;
    const int64_t groups = groups_in(job.depth);
    const bool past_caches = job.weights.past_caches;
    Columns columns(job.scales);
    Prefetcher ahead = shared_ahead;
    for (int64_t first = 0; first < groups; first += kGroups) {
      const int64_t rows_before = first / kGroups * job.x.rows_per_segment;
      const int64_t end = first + kGroups < groups ? first + kGroups : groups;
      for (int64_t column = 0; column < kNr; column += kVectors * kLanes) {
        const uint32_t* panel = reinterpret_cast<const uint32_t*>(job.weights.start) + column / kLanes * stream_words +
                                first * kPanelWords * kLanes;
        const uint32_t* x = job.x.codes + rows_before * kRowWords;
        const float* row_scales = job.x.scales + rows_before * kMaxSegmentGroups;
        Tile<kRows, kVectors> tile({job.totals.values, job.totals.stride, job.totals.first && first == 0}, 0, column);
        for (int64_t group = first; group < end; ++group, x += kGroupWords, ++row_scales) {
          columns.select(group);
          if (column == 0) columns.fetch_ahead(past_caches);
          tile.template start_group<!kInt4 && kStartOffset != 0>(x);
          for (int word = 0; word < kPanelWords; ++word, panel += kLanes) {
            unrolled<kVectors>([&](int vector) {
              fetch_along_stream(panel + vector * stream_words, vector, past_caches, ahead);
              U32 weights[kWordSteps];
              expand(load_bits<U32>(panel + vector * stream_words), weights);
              unrolled<kWordSteps>([&](int step) {
                unrolled<kRows>([&](int row) { tile.add(row, vector, weights[step], x + word * kWordSteps + step); });
              });
            });
          }
          const auto scales = [&](int vector) { return columns.scales(column + vector * kLanes); };
          const auto factors = [&](int vector) {
            return columns.zero_points(column + vector * kLanes) + (kInt4 ? Codes::kOffset : 0);
          };
          if (kInt4 || columns.have_zero_points()) {
            tile.template finish_group<true>(x, row_scales, scales, factors);
          } else {
            tile.template finish_group<false>(x, row_scales, scales, factors);
          }
        }
        tile.finish();
      }
    }
    shared_ahead = ahead;
  }

  // What many rows share of one segment, beside the operands in the job's spare memory.
  struct Expanded {
    F32 scales[kGroups][kPanelVectors];
    I32 zero_points[Codes::kType == DataType::int8 ? kGroups : 1][kPanelVectors];
    bool corrects;
  };

  // The operands become [pair of vectors][step][column], so that a tile reads one run.
  static constexpr int kTileVectors = 2;
  static constexpr int64_t kTileColumns = kTileVectors * kLanes;

  [[gnu::flatten, gnu::noinline]] static void expand_panel(const PanelJob& job, Expanded& result,
                                                           Prefetcher& shared_ahead) {
    const auto* panel = reinterpret_cast<const uint32_t*>(job.weights.start);
    const int64_t stream_words = job.weights.stride / kWordBytes;
    const int64_t groups = groups_in(job.depth);
    uint32_t* const spare = job.spare;
    Columns columns(job.scales);
    Prefetcher ahead = shared_ahead;
    result.corrects = !kInt4 && columns.have_zero_points();
    for (int64_t group = 0; group < groups; ++group, panel += kPanelWords * kLanes) {
      columns.select(group);
      columns.fetch_ahead();
      unrolled<kPanelVectors>([&](int vector) {
        result.scales[group][vector] = columns.scales(vector * kLanes);
        const I32 zero_points = columns.zero_points(vector * kLanes);
        if constexpr (Codes::kType == DataType::int8) result.zero_points[group][vector] = zero_points;
        if constexpr (kExpands) {
          U32 added{};
          if constexpr (kInt4) {
            added = as<U32>(kStartOffset - Codes::kOffset - zero_points) & 0xFF;
            added |= added << 8;
            added |= added << 16;
          }
          uint32_t* const operands = spare +
                                     (vector / kTileVectors * kSegmentSteps + group * kGroupSteps) * kTileColumns +
                                     vector % kTileVectors * kLanes;
          for (int word = 0; word < kPanelWords; ++word) {
            if (vector % 2 == 0) ahead.fetch();
            U32 weights[kWordSteps];
            expand(load_bits<U32>(panel + vector * stream_words + word * kLanes), weights, as<Octets>(added));
            unrolled<kWordSteps>(
                [&](int step) { store_bits(weights[step], operands + (word * kWordSteps + step) * kTileColumns); });
          }
        }
      });
    }
    shared_ahead = ahead;
  }

  template <int kRows>
  [[gnu::flatten, gnu::noinline]] static void multiply_expanded(const PanelJob& job, const Expanded& expanded,
                                                                int64_t first_row, Prefetcher& shared_ahead) {
    const int64_t groups = groups_in(job.depth);
    const int64_t vector_stride = kExpands ? kLanes : job.weights.stride / kWordBytes;
    constexpr int64_t kStepStride = kExpands ? kTileColumns : kLanes;
    Prefetcher ahead = shared_ahead;
    for (int first_vector = 0; first_vector < kPanelVectors; first_vector += kTileVectors) {
      const uint32_t* operands =
          kExpands ? job.spare + first_vector * kSegmentSteps * kLanes
                   : reinterpret_cast<const uint32_t*>(job.weights.start) + first_vector * vector_stride;
      const uint32_t* x = job.x.codes + first_row * kRowWords;
      const float* const row_scales = job.x.scales + first_row * kMaxSegmentGroups;
      Tile<kRows, kTileVectors> tile(job.totals, first_row, first_vector * kLanes);
      for (int64_t group = 0; group < groups; ++group, x += kGroupWords) {
        ahead.fetch_at_once(kPanelWords * kTileVectors * kVectorBytes / (2 * kCacheLine));
        tile.template start_group<kStartOffset != 0>(x);
#pragma GCC unroll 2
        for (int step = 0; step < kGroupSteps; ++step, operands += kStepStride) {
          U32 weights[kTileVectors];
          unrolled<kTileVectors>(
              [&](int vector) { weights[vector] = load_bits<U32>(operands + vector * vector_stride); });
          unrolled<kRows>([&](int row) {
            unrolled<kTileVectors>([&](int vector) { tile.add(row, vector, weights[vector], x + step); });
          });
        }
        const auto scales = [&](int vector) { return expanded.scales[group][first_vector + vector]; };
        const auto factors = [&](int vector) { return expanded.zero_points[group][first_vector + vector]; };
        if (Codes::kType == DataType::int8 && expanded.corrects) {
          tile.template finish_group<true>(x, row_scales + group, scales, factors);
        } else {
          tile.template finish_group<false>(x, row_scales + group, scales, factors);
        }
      }
      tile.finish();
    }
    shared_ahead = ahead;
  }

  static void multiply(const PanelJob& job, Prefetcher& ahead) {
    if (job.rows <= kFewRows)
      return with_constant<1, kFewRows>(job.rows, [&](auto rows) { multiply_few<rows>(job, ahead); });
    Expanded expanded;
    expand_panel(job, expanded, ahead);
    for_each_register_tile(job.rows,
                           [&](int64_t row, auto rows) { multiply_expanded<rows>(job, expanded, row, ahead); });
  }
};

// For int8 weights and for 4-bit ones, whose smaller products may allow a quicker Dot.
template <typename ForBytes, typename ForNibbles = ForBytes>
void add_group_kernels(Kernels& kernels) {
  kernels.matmuls.add(GroupTiles<ForBytes, Int8Codes>::record());
  kernels.matmuls.add(GroupTiles<ForNibbles, Int4Codes>::record());
  kernels.matmuls.add(GroupTiles<ForNibbles, Fp4Codes>::record());
}

}  // namespace qfuse::cpu::QFUSE_TARGET
