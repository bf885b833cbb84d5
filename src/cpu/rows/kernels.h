// What the passes over rows ask of an instruction set. Most calls cover a run of one row. Arrays of floats are the
// driver's own, and an output may be the input.
#pragma once

#include "cpu/by_type.h"
#include "cpu/norm/kernels.h"
#include "problem/rows.h"

namespace qfuse::cpu {

// A row up to this long stays in the cache between its passes. A longer one is cut into such runs, and each pass reads
// the inputs anew.
constexpr int64_t kRowRun = 8192;

struct RowTraffic {
  Traffic traffic{};
  bool wide_inputs = false;  // the upcoming runs have 32-bit elements, and else 16-bit ones
  bool every_line = false;   // no other pass fetches the rest of them
};

// Of a layer float: an input's own, or the driver's fp32 values.
struct Elements {
  const std::byte* data;
  DataType type = DataType::float32;

  [[nodiscard, gnu::always_inline]] const float* floats() const { return reinterpret_cast<const float*>(data); }
};

// values = silu(first half) * second half. An int32 half is (elements + before) * column_scales * row_scale + after.
struct GateJob {
  struct Half {
    const std::byte* elements;
    const std::byte* before;  // optional; int32
    const float* column_scales;
    const float* after;  // optional
  };

  std::array<Half, 2> halves;
  DataType type;
  float row_scale;
  int64_t count;
};

// codes = values / scales + offsets, or with a product.
struct EncodeJob {
  static constexpr int kOneScale = 63;

  Elements values;
  int64_t count;
  const float* scales;
  const float* offsets;  // optional
  int log_sharing;       // 0, or else at least 5: element i has the (i >> log_sharing)-th scale and offset
  bool divide;
  bool keep_nan;  // where the format has one; otherwise NaN gives 0
  CodeRounding rounding;
  std::byte* codes;
};

// With 128 rows, a patch stays in the caches between its passes, and its runs are long enough for memory.
constexpr int64_t kPatchColumns = 4096;

// codes = values / scales, for a patch in which each 128 columns have one scale. The same loop measures another patch
// of that shape, so that memory is busy throughout.
struct PatchJob {
  Elements values;
  const std::byte* next;
  int64_t pitch;  // of both, in bytes
  int64_t rows;
  int64_t blocks;
  const float* scales;
  float* sizes;  // max|value| in each block; they are replaced with those of `next`
  std::byte* codes;
  int64_t codes_pitch;
  bool past_caches;
};

constexpr int64_t kSizesStep = 16;

struct RowKernels {
  // These four return max|value|, which is not finite if some value is not. `factors` and `beta` are optional.
  float (*largest)(Elements, int64_t count);
  ByFloatType<float (*)(const std::byte* elements, const float* factors, int64_t count, float* values, RowTraffic)>
      load;
  float (*normalize)(const float* x, Normalization in_fp32, int64_t count, float* values, RowTraffic);
  float (*gate)(const GateJob&, float* values, RowTraffic);

  // Stores values + bias, which is optional. The next two spare a pass, and the gate's halves have their output's type.
  ByFloatType<void (*)(const float* values, const float* bias, int64_t count, std::byte* elements, RowTraffic)> store;
  ByFloatType<void (*)(const float* x, Normalization in_fp32, int64_t count, std::byte* elements, RowTraffic)>
      store_normalized;
  ByFloatType<void (*)(const GateJob&, std::byte* elements, RowTraffic)> store_gated;
  ByType<void (*)(const EncodeJob&, RowTraffic)> encode;
  // Only for some types. It gives false, with nothing changed, if a scale or a value is extreme.
  ByType<bool (*)(const PatchJob&)> encode_patch;
  // The vendor's int8 output: each value is rounded to nine bits before its whole offset is added.
  void (*requantize)(const float* values, const float* offsets, int64_t count, std::byte* codes);

  // Widens each column's range to take in its value. A NaN prevails.
  void (*widen_ranges)(const float* values, int64_t count, float* lows, float* highs);
  // Raises each size to max|value| in its group of `depth`, which is 32 or 128. There is a multiple of kSizesStep.
  void (*widen_sizes)(Elements, int64_t count, int64_t depth, float* sizes, RowTraffic);
  // Gives each size's E8M0 scale, and replaces the size with that scale's reciprocal.
  void (*mx_scales)(float* sizes, int64_t groups, float top, bool ceil, std::byte* scales);
};

}  // namespace qfuse::cpu
