// The sum of the ranks' partial results, after a door has checked its arguments.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "problem/epilogue.h"

namespace qfuse {

// The unit in which results travel, and which one FP8 scale covers: this many columns of one row.
constexpr int64_t kPieceColumns = 128;

// A rectangle of a result. On the wire its pieces follow each other row by row.
struct Chunk {
  Range rows;
  Range columns;  // starts at a multiple of kPieceColumns

  [[nodiscard]] constexpr int64_t pieces_per_row() const { return ceil_div(columns.size(), kPieceColumns); }
  [[nodiscard]] constexpr Range pieces() const { return {0, rows.size() * pieces_per_row()}; }
  [[nodiscard]] constexpr int64_t piece_at(int64_t row, int64_t column) const {
    return (row - rows.begin) * pieces_per_row() + (column - columns.begin) / kPieceColumns;
  }
  [[nodiscard]] constexpr Chunk piece(int64_t index) const {
    return {rows.slice(index / pieces_per_row(), 1), columns.slice(index % pieces_per_row(), kPieceColumns)};
  }

  // Calls `visit(first_piece, row, columns)` for runs of at most `most` of these pieces, each within one row.
  template <typename Visit>
  void for_each_run(Range some, int64_t most, const Visit& visit) const {
    const int64_t per_row = pieces_per_row();
    int64_t row = rows.begin + some.begin / per_row;
    int64_t in_row = some.begin % per_row;
    for (int64_t piece = some.begin; piece < some.end;) {
      const int64_t count = std::min({most, some.end - piece, per_row - in_row});
      const int64_t column = columns.begin + in_row * kPieceColumns;
      visit(piece, row, Range{column, std::min(column + count * kPieceColumns, columns.end)});
      piece += count;
      in_row += count;
      if (in_row == per_row) {
        in_row = 0;
        ++row;
      }
    }
  }
};

enum class ExchangeKind : uint8_t { plain, int8, e4m3, e5m2 };
enum class Reduction : uint8_t { sum, product, max, min };

void append(std::string& text, ExchangeKind kind);
void append(std::string& text, Reduction reduction);

// Integers wrap, and NaN prevails.
template <typename T>
constexpr T reduced(Reduction reduction, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (reduction == Reduction::sum) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  if (reduction == Reduction::product) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  const bool a_is_nan = a != a;  // NOLINT(misc-redundant-expression)
  return (reduction == Reduction::max ? a > b : a < b) || a_is_nan ? a : b;
}

// How the ranks' partial results become their sum. docs/matmul_all_reduce.md has the arithmetic.
struct ExchangeProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  DataType type = DataType::float32;  // of the sum, and of the plain exchange's wire
  ExchangeKind kind = ExchangeKind::plain;
  Reduction reduction = Reduction::sum;  // the low-bit exchanges only sum
  Matrix partial_scales{};               // the int8 exchange's steps before the sum: one row of `type`
  Matrix sum_scales{};                   // and after it
};

// A rank that is alone has nothing to add, but still shows a low-bit exchange's rounding.
constexpr bool needs_exchange(ExchangeKind kind, int ranks) { return ranks > 1 || kind != ExchangeKind::plain; }

// The reduction of tensors that the ranks already have.
struct AllReduceProblem {
  Matrix input;  // of the exchange's type and size, and may be the output
  ExchangeProblem exchange;
  Epilogue epilogue;
  // The caller's shape, which the ranks compare. A plain exchange may see the same elements as one row.
  int64_t given_rows = 0;
  int64_t given_columns = 0;
};

// For `count` neighbouring elements, with the plain exchange.
AllReduceProblem dense_all_reduce(DataType type, Reduction reduction, int64_t count, const void* input, void* output);

// Samples of the partial results, and the int8 exchange's scales for them.
struct CalibrationProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Matrix> partials;  // of the scales' type
  Matrix partial_scales;
  Matrix sum_scales;
};

}  // namespace qfuse
