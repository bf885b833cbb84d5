// Residual add, normalization and quantization in one pass. docs/add_layer_norm_quant.md has the arithmetic.
//
//   sum = (x + bias) + residual
//   y   = (sum - mean) / sqrt(variance + epsilon) * gamma + beta      all in float32, over each row
//
// A row is the trailing dimensions of x that gamma spans. Its results depend on no other row.
#pragma once

#include <optional>

#include "qfuse/quantized.h"

namespace qfuse {

// All have one type: float32, float16 or bfloat16.
struct NormInputs {
  View x;
  std::optional<View> residual{};  // of x's shape
  View gamma;
  std::optional<View> beta{};  // of gamma's shape
  std::optional<View> bias{};  // of gamma's shape or x's
  // Multiplies y before dynamic quantization, as in SmoothQuant. Of gamma's shape.
  std::optional<View> smoothing{};
};

// Int8 codes for scales that were fixed beforehand: y / scales + zero_points, rounded and clamped.
struct StaticQuantized {
  View codes;
  // Inputs. Each has gamma's shape or one element, and both have x's type or both float32.
  View scales;
  std::optional<View> zero_points{};
  // Computes y * scales + zero_points instead.
  bool multiply = false;
};

// At least one of the first two is needed. All have x's shape.
struct NormOutputs {
  // Codes and scales, both computed here. No scale covers more than a row, the codes are not int4, and gamma has one
  // dimension.
  std::optional<Quantized> quantized{};
  std::optional<StaticQuantized> static_quantized{};
  // Of x's type. It may be the very view given as x or as residual.
  std::optional<View> sum{};
};

enum class Norm : uint8_t {
  layer,
  rms,  // takes the mean to be 0
};

struct NormOptions {
  Norm norm = Norm::layer;
  double epsilon = 1e-5;  // above 0
};

[[gnu::visibility("default")]] void add_norm_quant(Context& context, const NormInputs& inputs,
                                                   const NormOutputs& outputs, const NormOptions& options = {});

}  // namespace qfuse
