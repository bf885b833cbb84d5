// A register tile: the sums of a few rows by a few vectors of columns, and how they join the totals.
//
// Lanes are columns, so every output adds its terms along k in one fixed order, whatever the shape of its tile.
// That is why a row's bits depend neither on the other rows nor on the threads.
#pragma once

#include "cpu/matmul/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows, int kVectors>
class TileSums {
 public:
  TileSums(const PanelJob& job, int64_t row, int64_t column) : job_(job), row_(row), column_(column) {}

  // Calls `add_word(word)` along k.
  template <bool kScaled, typename AddWord>
  void run(const AddWord& add_word) {
    if constexpr (kScaled) {
      run_scaled(add_word);
    } else {
      run_unscaled(add_word);
    }
  }

  void add(int row, int vector, U32 weights, U32 x) { sums_[row][vector] = Dot::add(sums_[row][vector], weights, x); }

  // Those of the tile below this one.
  void fetch_next_totals() {
    for_each([&](int row, int vector) {
      if (vector * kVectorBytes % kCacheLine == 0) __builtin_prefetch(totals(kRows + row, vector), 1);
    });
  }

 private:
  using Sum = typename Dot::Sum;

  // Between groups, in registers beside the sums.
  static constexpr bool kHoldsTotals = 2 * kRows * kVectors + 8 <= kRegisters;

  template <typename Body>
  static void for_each(const Body& body) {
    unrolled<kRows>([&](int row) { unrolled<kVectors>([&](int vector) { body(row, vector); }); });
  }

  // Weights that need no expanding take the last free registers, where the compiler would rather keep these addresses.
  // Hiding them from it slows the other kernels.
  template <typename Body>
  void for_each_total(const Body& body) {
    if (Dot::kSteps > 1) return for_each([&](int row, int vector) { body(sums_[row][vector], totals(row, vector)); });
    uint32_t* first = totals_;
    unrolled<kRows>([&](int row) {
      asm volatile("" : "+r"(first));
      unrolled<kVectors>([&](int vector) { body(sums_[row][vector], first + vector * kLanes); });
      first += totals_stride_;
    });
  }

  template <typename AddWord>
  static void add_words(int64_t word, int64_t end, const AddWord& add_word) {
    do add_word(word);
    while (++word < end);
  }

  template <typename AddWord>
  void run_unscaled(const AddWord& add_word) {
    // Going on from the totals makes one chain of all k, wherever it is cut.
    if (kIs<Dot, FloatDot> && !job_.totals.first) {
      for_each_total([&](Sum& sum, const uint32_t* total) { sum = load_bits<Sum>(total); });
    } else {
      for_each([&](int row, int vector) { sums_[row][vector] = Sum{}; });
    }
    add_words(0, words_in<Dot>(job_.depth), add_word);
    if constexpr (kIs<Dot, Int8Dot>) {
      const U32 kept = splat(job_.totals.first ? 0U : ~0U);
      for_each([&](int row, int vector) {
        const auto sum = as<U32>(__builtin_convertvector(sums_[row][vector], I32));
        store_bits(sum + (load_bits<U32>(totals(row, vector)) & kept), totals(row, vector));
      });
    } else {
      for_each_total([&](Sum& sum, uint32_t* total) { store_bits(sum, total); });
    }
  }

  template <typename AddWord>
  void run_scaled(const AddWord& add_word) {
    const int64_t words = words_in<Dot>(job_.depth);
    const int64_t group_words = words_in<Dot>(job_.scales.group_depth);
    if (job_.totals.first) for_each([&](int row, int vector) { store_bits(F32{}, totals(row, vector)); });
    if constexpr (kHoldsTotals)
      for_each([&](int row, int vector) { held_[row][vector] = load_bits<F32>(totals(row, vector)); });
    for (int64_t word = 0, group = 0; word < words; word += group_words, ++group) {
      start_group(group);
      add_words(word, word + group_words < words ? word + group_words : words, add_word);
      finish_group(group);
    }
    if constexpr (kHoldsTotals)
      for_each([&](int row, int vector) { store_bits(held_[row][vector], totals(row, vector)); });
  }

  [[nodiscard]] uint32_t* totals(int row, int vector) const { return totals_ + row * totals_stride_ + vector * kLanes; }

  void start_group(int64_t group) {
    if constexpr (kIs<Dot, Fp4Dot>) {
      const uint32_t* const starts = job_.x.starts + row_ * kMaxSegmentGroups + group;
      for_each([&](int row, int vector) { sums_[row][vector] = splat(starts[row * kMaxSegmentGroups]); });
    } else {
      for_each([&](int row, int vector) { sums_[row][vector] = Sum{}; });
    }
  }

  void finish_group(int64_t group) {
    // Read first, since for all the compiler knows, storing a total could change them.
    float row_scales[kRows];
    unrolled<kRows>([&](int row) { row_scales[row] = job_.x.scales[(row_ + row) * kMaxSegmentGroups + group]; });
    uint32_t* first_total = totals_;
    asm("" : "+r"(first_total) : "r"(group));  // Or the compiler keeps every total's address on the stack.
    const auto join_scaled = [&](const auto& scale_of) {
      for_each([&](int row, int vector) {
        F32 total =
            kHoldsTotals ? held_[row][vector] : load_bits<F32>(first_total + row * totals_stride_ + vector * kLanes);
        if constexpr (kIs<Dot, Fp4Dot>) {
          total = multiply_add(to_float(Dot::value_of(sums_[row][vector])), scale_of(row, vector), total);
        } else {
          total = multiply_add(sums_[row][vector], scale_of(row, vector), total);
        }
        if constexpr (kHoldsTotals) {
          held_[row][vector] = total;
        } else {
          store_bits(total, first_total + row * totals_stride_ + vector * kLanes);
        }
      });
    };
    if (Dot::kScalings.contains(Scaling::block) && job_.scales.scaling == Scaling::block) {
      const float column_scale = job_.scales.of_blocks[group];
      join_scaled([&](int row, int) { return splat(row_scales[row]) * column_scale; });
      return;
    }
    // Adding exponents leaves the multipliers free. FP4 integers are twice their values, on both sides.
    constexpr uint32_t kBias = formats::kFloat32Bias + (kIs<Dot, Fp4Dot> ? 2 : 0);
    const uint32_t* const exponents = job_.scales.of_columns + (group >> 2) * kNr + column_;
    U32 powers[kVectors];
    unrolled<kVectors>([&](int vector) {
      const U32 codes = load_bits<U32>(exponents + vector * kLanes) >> (8 * (group & 3)) & 0xFF;
      powers[vector] = (codes - kBias) << formats::kFloat32MantissaBits;
    });
    join_scaled([&](int row, int vector) { return as<F32>(as<U32>(splat(row_scales[row])) + powers[vector]); });
  }

  const PanelJob& job_;
  int64_t row_;
  int64_t column_;
  int64_t totals_stride_ = job_.totals.stride;
  uint32_t* totals_ = job_.totals.values + row_ * totals_stride_ + column_;
  Sum sums_[kRows][kVectors];
  F32 held_[kRows][kVectors];
};

}  // namespace qfuse::cpu::QFUSE_TARGET
