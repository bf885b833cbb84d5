// The sum of the ranks' partial results.
#pragma once

#include <type_traits>

#include "problem/epilogue.h"

namespace qfuse {

// The unit in which results travel, and which one FP8 scale covers: this many columns of one row.
constexpr int64_t kPieceColumns = 128;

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

  // An FP8 piece is its fp32 scale and then its codes.
  [[nodiscard]] constexpr int64_t piece_bytes() const {
    if (kind == ExchangeKind::plain) return bytes_of(type, kPieceColumns);
    return kind == ExchangeKind::int8 ? kPieceColumns : kPieceColumns + bytes_of(DataType::float32);
  }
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

}  // namespace qfuse
