// The sum of the ranks' partial results.
#pragma once

#include <type_traits>

#include "core/matrix.h"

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

struct ExchangeProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  ExchangeKind kind = ExchangeKind::plain;
  Reduction reduction = Reduction::sum;  // the low-bit exchanges only sum
  Matrix addend{};                       // optional, and may be the output; each rank adds its own
  Matrix partial_scales{};               // the int8 exchange's steps before the sum
  Matrix sum_scales{};                   // and after it
  Matrix bias{};                         // optional, one row; this and the next are added to the finished sum
  Matrix residual{};                     // optional, and may be the output
  Matrix output{};

  // An FP8 piece is its fp32 scale and then its codes.
  [[nodiscard]] constexpr int64_t piece_bytes() const {
    if (kind == ExchangeKind::plain) return bytes_of(output.type(), kPieceColumns);
    return kind == ExchangeKind::int8 ? kPieceColumns : kPieceColumns + bytes_of(DataType::float32);
  }
};

}  // namespace qfuse
