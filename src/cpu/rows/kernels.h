// What the passes over rows ask of an instruction set. Each call covers a run of one row. Arrays of floats are the
// driver's own, and an output may be the input.
#pragma once

#include "cpu/by_type.h"
#include "cpu/norm/kernels.h"
#include "problem/rows.h"

namespace qfuse::cpu {

struct RowTraffic {
  Traffic traffic{};
  bool wide_inputs = false;  // the upcoming runs have 32-bit elements, and else 16-bit ones
};

// codes = values / scales + offsets, or with a product.
struct EncodeJob {
  static constexpr int kOneScale = 63;

  const float* values;
  int64_t count;
  const float* scales;
  const float* offsets;  // optional
  int log_sharing;       // 0, or else at least 5: element i has the (i >> log_sharing)-th scale and offset
  bool divide;
  bool keep_nan;  // where the format has one; otherwise NaN gives 0
  CodeRounding rounding;
  std::byte* codes;
};

struct RowKernels {
  // These two return max|value|, which is not finite if some value is not. `factors` and `beta` are optional.
  ByFloatType<float (*)(const std::byte* elements, const float* factors, int64_t count, float* values, RowTraffic)>
      load;
  float (*normalize)(const float* x, Normalization in_fp32, int64_t count, float* values, RowTraffic);

  // values = (sums + before) * column_scales * row_scale + after, where the first three are int32.
  void (*dequantize)(const std::byte* sums, const std::byte* before, const float* column_scales, float row_scale,
                     const float* after, int64_t count, float* values);

  // Stores values + bias, which is optional.
  ByFloatType<void (*)(const float* values, const float* bias, int64_t count, std::byte* elements, RowTraffic)> store;
  ByType<void (*)(const EncodeJob&, RowTraffic)> encode;
  // The vendor's int8 output: each value is rounded to nine bits before its whole offset is added.
  void (*requantize)(const float* values, const float* offsets, int64_t count, std::byte* codes);

  // Widens each column's range to take in its value. A NaN prevails.
  void (*widen_ranges)(const float* values, int64_t count, float* lows, float* highs);
  // max|value| for each whole group of `depth`, a multiple of 32. It reads and writes as for a multiple of 16 groups.
  void (*group_sizes)(const float* values, int64_t groups, int64_t depth, float* sizes);
  // Gives each size's E8M0 scale, and replaces the size with that scale's reciprocal.
  void (*mx_scales)(float* sizes, int64_t groups, float top, bool ceil, std::byte* scales);
};

}  // namespace qfuse::cpu
