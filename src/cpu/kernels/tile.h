// The matmul's tiles, written once over a Dot, which is one way to multiply:
//
//   Sum, zero-initialised      the accumulator: U32 or F32
//   kSteps                     the multiply instructions that one quad takes: 1, 2 or 4
//   kInteger                   whether totals are int32
//   Dot(const CodeTable*)
//   expand(codes, operands)    a vector of quads as kSteps vectors of operands
//   kWeightOffset              what is added to each weight to make it unsigned: 0 or 128
//   add(sum, weights, x)       sum + weights * x, lane by lane
//
// Lanes are columns, so every output adds its terms along k in one fixed order, whatever the shape of its tile.
// That is why a row's bits depend neither on the other rows nor on the threads.
#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot>
class Tiles {
 public:
  static void install(ProductKernels& kernels) {
    kernels.block_depth = 4 * kBlockQuads;
    kernels.pack_activations = pack_activations;
    kernels.multiply = multiply;
  }

 private:
  using Sum = typename Dot::Sum;
  using Operands = U32[Dot::kSteps];

  static constexpr int64_t kBlockQuads = kBlockSteps / Dot::kSteps;
  static constexpr int kPanelVectors = 4;
  static constexpr int kTileRows = 6;
  // Up to this many rows, one tile covers the panel and has registers left to expand each weight as it passes.
  static constexpr int kFewRows = kRegisters / 2 / kPanelVectors;

  // A packed row is [step][quad].
  [[gnu::flatten]] static uint32_t pack_activations(const std::byte* codes, int64_t depth, const CodeTable* table,
                                                    uint32_t* packed) {
    const Dot dot(table);
    Sum offsets{};
    for (int64_t quad = 0; quad < depth / 4; quad += kLanes) {
      Operands operands;
      dot.expand(load_bits<U32>(codes + 4 * quad), operands);
      unrolled<Dot::kSteps>([&](int step) { store_bits(operands[step], packed + step * kBlockQuads + quad); });
      if constexpr (Dot::kWeightOffset != 0) offsets = Dot::add(offsets, weight_offsets(), operands[0]);
    }
    uint32_t correction = 0;
    if constexpr (Dot::kWeightOffset != 0) unrolled<kLanes>([&](int lane) { correction -= offsets[lane]; });
    return correction;
  }

  static U32 weight_offsets() { return splat(Dot::kWeightOffset * 0x01010101U); }

  static void expand_weights(const Dot& dot, const uint32_t* quads, Operands& operands) {
    dot.expand(load_bits<U32>(quads) ^ weight_offsets(), operands);
  }

  // One tile's place in a PanelProduct, and its sums.
  template <int kRows, int kVectors>
  class Tile {
   public:
    Tile(const PanelProduct& job, int64_t row, int64_t column) : job_(job), row_(row), column_(column) {}

    // Calls `add_quad(quad, activations)` along k, and adds the sums to the totals after each group.
    template <typename AddQuad>
    void run(const AddQuad& add_quad) {
      const uint32_t* activations = job_.activations + row_ * kBlockSteps;
      const int64_t quads = job_.quads;
      const int64_t group_quads = Dot::kInteger ? quads : job_.group_quads;
      for (int64_t quad = 0, group = 0; quad < quads; ++group) {
        for_each_sum([](int, int, Sum& sum) { sum = Sum{}; });
        const int64_t end = quad + group_quads < quads ? quad + group_quads : quads;
        do {
          add_quad(quad, activations + quad);
        } while (++quad < end);
        add_to_totals(group);
      }
    }

    void add(int row, int vector, U32 weights, U32 x) { sums_[row][vector] = Dot::add(sums_[row][vector], weights, x); }

    void fetch_totals() {
      for_each_sum([&](int row, int vector, Sum&) {
        if (vector * kVectorBytes % kCacheLine == 0) __builtin_prefetch(totals(row, vector), 1);
      });
    }

   private:
    template <typename Body>
    void for_each_sum(const Body& body) {
      unrolled<kRows>([&](int row) { unrolled<kVectors>([&](int vector) { body(row, vector, sums_[row][vector]); }); });
    }

    [[nodiscard]] uint32_t* totals(int row, int vector) const {
      return totals_ + row * totals_stride_ + vector * kLanes;
    }

    void add_to_totals(int64_t group) {
      using Total = std::conditional_t<Dot::kInteger, U32, F32>;
      const bool fresh = job_.first && group == 0;
      const auto update = [&](const auto& updated) {
        if (fresh) for_each_sum([&](int row, int vector, Sum&) { store_bits(Total{}, totals(row, vector)); });
        for_each_sum([&](int row, int vector, Sum& sum) {
          store_bits(updated(row, vector, sum, load_bits<Total>(totals(row, vector))), totals(row, vector));
        });
      };
      if constexpr (Dot::kInteger) {
        update([](int, int, Sum sum, U32 total) { return total + as<U32>(__builtin_convertvector(sum, I32)); });
      } else if (job_.row_scales == nullptr) {
        update([](int, int, F32 sum, F32 total) { return total + sum; });
      } else {
        const int64_t stride = job_.row_scales_stride;
        const float* row_scales = job_.row_scales + row_ * stride + group;
        F32 column_scales[kVectors];
        unrolled<kVectors>([&](int vector) {
          column_scales[vector] = load_bits<F32>(job_.column_scales + group * kVectorBytes + column_ + vector * kLanes);
        });
        update([&](int row, int vector, F32 sum, F32 total) {
          return multiply_add(sum, column_scales[vector] * row_scales[row * stride], total);
        });
      }
    }

    const PanelProduct& job_;
    int64_t row_;
    int64_t column_;
    int64_t totals_stride_ = job_.totals_stride;
    uint32_t* totals_ = job_.totals + row_ * totals_stride_ + column_;
    Sum sums_[kRows][kVectors];
  };

  static U32 activation(const uint32_t* at_quad, int row, int step) {
    return splat(at_quad[row * kBlockSteps + step * kBlockQuads]);
  }

  template <int kRows>
  [[gnu::flatten, gnu::noinline]] static void multiply_few(const PanelProduct& job, Prefetcher& shared_ahead) {
    const Dot dot(job.table);
    const uint32_t* panel = job.panel;
    Prefetcher ahead = shared_ahead;
    Tile<kRows, kPanelVectors> tile(job, 0, 0);
    tile.run([&](int64_t quad, const uint32_t* x) {
      unrolled<kPanelVectors>([&](int vector) {
        if (vector * kVectorBytes % kCacheLine == 0 && (vector % 2 == 0 || !Dot::kInteger)) ahead.fetch_line();
        Operands weights;
        expand_weights(dot, panel + quad * kVectorBytes + vector * kLanes, weights);
        unrolled<Dot::kSteps>([&](int step) {
          unrolled<kRows>([&](int row) { tile.add(row, vector, weights[step], activation(x, row, step)); });
        });
      });
    });
    shared_ahead = ahead;
  }

  // Into the job's spare memory, as [quad][step][column].
  [[gnu::flatten, gnu::noinline]] static void expand_panel(const PanelProduct& job) {
    const Dot dot(job.table);
    const uint32_t* panel = job.panel;
    uint32_t* expanded = job.spare;
    for (int64_t quad = job.quads; quad > 0; --quad, panel += kVectorBytes, expanded += Dot::kSteps * kVectorBytes) {
      for (int64_t column = 0; column < kVectorBytes; column += kLanes) {
        Operands weights;
        expand_weights(dot, panel + column, weights);
        unrolled<Dot::kSteps>([&](int step) { store_bits(weights[step], expanded + step * kVectorBytes + column); });
      }
    }
  }

  template <int kRows>
  [[gnu::flatten, gnu::noinline]] static void multiply_expanded(const PanelProduct& job, int64_t first_row,
                                                                Prefetcher& shared_ahead) {
    constexpr int kVectors = kRows * kPanelVectors <= kRegisters * 3 / 4 - 4 || kRegisters == 32 ? kPanelVectors : 2;
    Prefetcher ahead = shared_ahead;
    for (int64_t column = 0; column < kVectorBytes; column += kVectors * kLanes) {
      const uint32_t* expanded = job.spare + column;
      const uint32_t* next_rows = job.activations + (first_row + kRows) * kBlockSteps;
      Tile<kRows, kVectors> tile(job, first_row, column);
      tile.fetch_totals();
      tile.run([&](int64_t quad, const uint32_t* x) {
        ahead.fetch_line();
        unrolled<Dot::kSteps>([&](int step) {
          if (step % 2 == 0) __builtin_prefetch(next_rows + (quad * Dot::kSteps + step) * kTileRows, 0, 2);
          U32 weights[kVectors];
          unrolled<kVectors>([&](int vector) {
            weights[vector] = load_bits<U32>(expanded + (quad * Dot::kSteps + step) * kVectorBytes + vector * kLanes);
          });
          unrolled<kRows>([&](int row) {
            const U32 repeated = activation(x, row, step);
            unrolled<kVectors>([&](int vector) { tile.add(row, vector, weights[vector], repeated); });
          });
        });
      });
    }
    shared_ahead = ahead;
  }

  static void multiply(const PanelProduct& job, Prefetcher& ahead) {
    if (job.rows <= kFewRows) {
      unrolled<kFewRows>([&](auto index) {
        if (job.rows == index + 1) multiply_few<index + 1>(job, ahead);
      });
      return;
    }
    expand_panel(job);
    int64_t row = 0;
    for (; row + kTileRows <= job.rows; row += kTileRows) multiply_expanded<kTileRows>(job, row, ahead);
    unrolled<kTileRows - 1>([&](auto index) {
      if (job.rows - row == index + 1) multiply_expanded<index + 1>(job, row, ahead);
    });
  }
};

}  // namespace qfuse::cpu::QFUSE_TARGET
