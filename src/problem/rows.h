// CANN's norms, activations and quantizers, after their arguments have been checked. All are one computation: each row
// of the input becomes fp32 values, perhaps through a norm or a gate, and those are written to up to three outputs.
// docs/cann_operators.md has the arithmetic.
#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "problem/quantized.h"

namespace qfuse {

// Values for each column, or one value for each row.
struct RowParameter {
  Matrix values{};  // optional; of a layer float or an integer type
  // 0 for a value for each column. Otherwise `values` is one row of `count`, and row r takes its element r % count.
  int64_t count = 0;

  constexpr explicit operator bool() const { return static_cast<bool>(values); }
};

// values = (x - mean) * rstd * gamma + beta, where x = (input + bias) + residual.
struct RowNorm {
  Matrix residual{};  // optional
  Matrix bias{};      // optional
  Matrix gamma{};
  Matrix beta{};  // optional
  // These three are optional outputs. The sum may be the input or the residual.
  Matrix sum{};
  Matrix means{};
  Matrix rstds{};
  float epsilon = 0;
  bool subtract_mean = false;
};

// values = silu(input) * up. An int32 half first becomes (half + int32 bias) * column scale * row scale + float bias.
struct RowGate {
  Matrix up{};
  std::array<Matrix, 2> column_scales{};  // the input's, then up's
  std::array<Matrix, 2> biases{};         // optional
  Matrix row_scales{};                    // optional; one column
};

// `nearest` is each format's own rule for ties. The others are for int8 and FP4.
enum class CodeRounding : uint8_t { nearest, away, floor, ceil, trunc };

// codes = values / scales + offsets, or with a product.
struct StaticScales {
  RowParameter scales{};
  RowParameter offsets{};  // optional
  bool divide = true;
  bool squared = false;  // the scales count twice
};

// How a scale follows from the values that it covers.
enum class ScaleRule : uint8_t {
  reciprocal,  // max|v| * (1 / top)
  quotient,    // min(max|v| / top, most_scale)
  range,       // (max - min) * (1 / span), with the offset top - max / scale
  mx_floor,    // OCP's rule
  mx_ceil,     // max|v| / top, rounded up to a power of two
};

// codes = values * smoothing / scale + offset, where the scales and offsets are outputs.
struct DynamicScales {
  ScaleRule rule = ScaleRule::reciprocal;
  GroupScales scales{};  // a depth is 1, 32, 128 or the whole row
  Matrix offsets{};      // with ScaleRule::range; laid out as the scales are
  float top = 0;
  float span = 0;
  float most_scale = INFINITY;
  RowParameter smoothing{};
  // Optional, int32: where the rows of each of `experts` end. The smoothing then has a row for each.
  Matrix expert_ends{};
  int64_t experts = 0;

  // If so, the problem has no norm, no gate and no other output.
  [[nodiscard]] constexpr bool spans_rows() const { return scales.format.rows != 1 || scales.format.depth == 1; }
};

struct RowOutput {
  Matrix values{};  // a layer float, or else codes, which have one of the two kinds of scales
  std::optional<StaticScales> fixed{};
  std::optional<DynamicScales> dynamic{};
  CodeRounding rounding = CodeRounding::nearest;
  bool before_beta = false;
};

struct RowsProblem {
  int64_t rows = 0;
  int64_t width = 0;  // of the outputs
  Matrix input{};
  std::optional<RowNorm> norm{};
  std::optional<RowGate> gate{};
  std::vector<RowOutput> outputs{};  // one to three; too large for a small stack
};

}  // namespace qfuse
