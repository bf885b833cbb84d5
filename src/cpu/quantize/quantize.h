// Between float tensors and quantized ones. docs/formats.md has the arithmetic.
#pragma once

#include "cpu/context.h"
#include "problem/quantized.h"

namespace qfuse::cpu {

void quantize(Context& context, const QuantizeProblem& problem);
void dequantize(Context& context, const QuantizeProblem& problem);

// Writes the codes and scales of a run of one row, which starts at a multiple of kBlockSide and has at most
// kMostColumns.
class RunQuantizer {
 public:
  static constexpr int64_t kMostColumns = 16384;

  // `spare` has a byte for each column.
  RunQuantizer(const Kernels& kernels, const QuantizedMatrix& result, int64_t width, std::byte* spare)
      : kernels_(kernels), result_(result), width_(width), spare_(spare) {}

  // Where the run lies under one scale, which covers sizes up to `largest`. Returns that scale.
  float encode(int64_t row, Range columns, const float* values, float largest) const;
  void write_scale(int64_t block, int64_t group, float scale) const;

  // Where each scale covers a part of one row. The zero points are there if the scales' format has them.
  void encode_groups(int64_t row, Range columns, const float* values, const Matrix& zero_points = {}) const;

 private:
  const Kernels& kernels_;
  const QuantizedMatrix& result_;
  int64_t width_;
  std::byte* spare_;
};

// The larger of two results of Kernels::largest. It keeps a NaN.
inline float larger(float a, float b) { return std::bit_cast<uint32_t>(a) > std::bit_cast<uint32_t>(b) ? a : b; }

}  // namespace qfuse::cpu
