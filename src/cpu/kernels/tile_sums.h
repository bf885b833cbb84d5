// The sums of a few rows by a few vectors of columns, in registers, and how they join the totals.
//
// Lanes are columns, so every output adds its terms along k in one fixed order, whatever the shape of its tile.
// That is why a row's bits depend neither on the other rows nor on the threads.
#pragma once

#include "cpu/kernels/dot.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Dot, int kRows, int kVectors>
class TileSums {
 public:
  TileSums(const PanelProduct& job, int64_t row, int64_t column) : job_(job), row_(row), column_(column) {}

  // Calls `add_word(word)` along k.
  template <typename AddWord>
  void run(const AddWord& add_word) {
    const int64_t words = job_.words;
    const auto add_words = [&](int64_t word, int64_t end) {
      do add_word(word);
      while (++word < end);
    };
    if constexpr (kIs<Dot, Int8Dot>) {
      for_each([](int, int, Sum& sum) { sum = Sum{}; });
      add_words(0, words);
      join<U32>(job_.first,
                [](int, int, Sum sum, U32 total) { return total + as<U32>(__builtin_convertvector(sum, I32)); });
    } else if (kIs<Dot, FloatDot> && job_.scaling == Scaling::none) {
      // Going on from the totals makes one chain of all k, wherever it is cut.
      if (job_.first) {
        for_each([](int, int, Sum& sum) { sum = Sum{}; });
      } else {
        for_each([&](int row, int vector, Sum& sum) { sum = load_bits<Sum>(totals(row, vector)); });
      }
      add_words(0, words);
      for_each([&](int row, int vector, Sum& sum) { store_bits(sum, totals(row, vector)); });
    } else {
      const int64_t group_words = job_.group_words;
      for (int64_t word = 0, group = 0; word < words; word += group_words, ++group) {
        start_group(group);
        add_words(word, word + group_words < words ? word + group_words : words);
        finish_group(group);
      }
    }
  }

  void add(int row, int vector, U32 weights, U32 x) { sums_[row][vector] = Dot::add(sums_[row][vector], weights, x); }

  // Those of the tile below this one.
  void fetch_next_totals() {
    for_each([&](int row, int vector, Sum&) {
      if (vector * kVectorBytes % kCacheLine == 0) __builtin_prefetch(totals(kRows + row, vector), 1);
    });
  }

 private:
  using Sum = typename Dot::Sum;

  template <typename Body>
  void for_each(const Body& body) {
    unrolled<kRows>([&](int row) { unrolled<kVectors>([&](int vector) { body(row, vector, sums_[row][vector]); }); });
  }

  [[nodiscard]] uint32_t* totals(int row, int vector) const { return totals_ + row * totals_stride_ + vector * kLanes; }

  template <typename Total, typename Joined>
  void join(bool fresh, const Joined& joined) {
    if (fresh) for_each([&](int row, int vector, Sum&) { store_bits(Total{}, totals(row, vector)); });
    for_each([&](int row, int vector, Sum& sum) {
      store_bits(joined(row, vector, sum, load_bits<Total>(totals(row, vector))), totals(row, vector));
    });
  }

  void start_group(int64_t group) {
    if constexpr (kIs<Dot, Fp4Dot>) {
      const uint32_t* const starts = job_.row_starts + row_ * kMaxBlockGroups + group;
      for_each([&](int row, int, Sum& sum) { sum = splat(starts[row * kMaxBlockGroups]); });
    } else {
      for_each([](int, int, Sum& sum) { sum = Sum{}; });
    }
  }

  void finish_group(int64_t group) {
    const int64_t stride = job_.row_scales_stride;
    const float* const first_scale = job_.row_scales + row_ * stride + group;
    float row_scales[kRows];
    unrolled<kRows>([&](int row) { row_scales[row] = first_scale[row * stride]; });
    const auto join_scaled = [&](const auto& scale_of) {
      join<F32>(job_.first && group == 0, [&](int row, int vector, Sum sum, F32 total) {
        if constexpr (kIs<Dot, Fp4Dot>) {
          return multiply_add(to_float(Dot::value_of(sum)), scale_of(row, vector), total);
        } else {
          return multiply_add(sum, scale_of(row, vector), total);
        }
      });
    };
    if (Dot::kCodes == 4 && job_.scaling == Scaling::block) {
      const float column_scale = job_.block_scales[group];
      join_scaled([&](int row, int) { return splat(row_scales[row] * column_scale); });
      return;
    }
    // Adding exponents leaves the multipliers free. FP4 integers are twice their values, on both sides.
    constexpr uint32_t kBias = formats::kFloat32Bias + (kIs<Dot, Fp4Dot> ? 2 : 0);
    const uint32_t* const exponents = job_.exponents + (group >> 2) * kVectorBytes + column_;
    U32 powers[kVectors];
    unrolled<kVectors>([&](int vector) {
      const U32 codes = load_bits<U32>(exponents + vector * kLanes) >> (8 * (group & 3)) & 0xFF;
      powers[vector] = (codes - kBias) << formats::kFloat32MantissaBits;
    });
    join_scaled([&](int row, int vector) { return as<F32>(as<U32>(splat(row_scales[row])) + powers[vector]); });
  }

  const PanelProduct& job_;
  int64_t row_;
  int64_t column_;
  int64_t totals_stride_ = job_.totals_stride;
  uint32_t* totals_ = job_.totals + row_ * totals_stride_ + column_;
  Sum sums_[kRows][kVectors];
};

}  // namespace qfuse::cpu::QFUSE_TARGET
