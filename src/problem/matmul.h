// Quantized matmul + all-reduce, after its arguments have been checked. Every mode is one computation with three
// independent choices: the element types, what one scale covers, and the exchange.
// docs/matmul_all_reduce.md has the arithmetic.
#pragma once

#include <optional>

#include "problem/exchange.h"
#include "problem/quantized.h"

namespace qfuse {

// The largest k where the totals are integers. It keeps them within int32.
constexpr int64_t kMaxIntegerDepth = 131071;

struct Weights {
  enum class Layout : uint8_t {
    lines,  // [k][n], or [n][k] when transposed
    nz,     // the same, tiled
    packed  // the back end's own, which may hold the scales and zero points too
  };

  const std::byte* data = nullptr;
  DataType type = DataType::int8;
  Layout layout = Layout::lines;
  bool transposed = false;
  int64_t line_stride = 0;  // in elements
  bool read_once = false;   // a hint: no cache would keep them until their next use
};

// Weights of fp16 or bf16 that are stored as 8-bit codes. Each is (code + offset) * scale, rounded to its type.
struct WeightCodes {
  DataType type = DataType::int8;
  Matrix scales{};    // a row for each group along k; absent for weights that are stored as they are
  Matrix offsets{};   // optional; laid out as the scales are
  int64_t depth = 0;  // of a group: a multiple of 32, or at least k
};

// p = ((activations x weights + bias) * column_scales) * row_scales, on one rank.
struct ProductProblem {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  Matrix activations;  // codes, bf16 values, or values of the weights' type
  Weights weights;
  WeightCodes weight_codes{};
  // Optional scales that change along k, and so apply inside the sum. Float activations have none unless the weights
  // have some of the same depth; int8 ones have groups of 32. A row of the weights' is a column of the product.
  GroupScales activation_groups;
  GroupScales weight_groups;
  Matrix weight_zero_points;  // if weight_groups.format has them, even where the scales are column_scales
  Matrix bias;                // optional; one row, int32 if integer() and else fp32
  Matrix column_scales;       // optional; one row
  Matrix row_scales;          // optional; one column

  constexpr void set_activations(const Matrix& codes, const GroupScales& scales) {
    activations = codes;
    activation_groups = scales.format.grouped() ? scales : GroupScales{};
    row_scales = scales.format.grouped() ? Matrix() : scales.values;
  }

  [[nodiscard]] constexpr bool integer_groups() const {
    return activations.type() == DataType::int8 && activation_groups.format.grouped();
  }
  // Whether the totals are integers.
  [[nodiscard]] constexpr bool integer() const { return weights.type == DataType::int8 && !integer_groups(); }
};

// The product and its addend are this rank's partial result. The exchange adds up those of all ranks, and the
// epilogue makes the output from the sum.
struct MatmulProblem {
  ProductProblem product;
  Matrix addend{};                            // optional; of the output's type, and may be the output
  std::optional<ExchangeProblem> exchange{};  // there if needs_exchange()
  Epilogue epilogue{};
};

}  // namespace qfuse
