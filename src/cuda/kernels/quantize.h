// From values to codes and scales, and back. docs/formats.md has the arithmetic.
#pragma once

#include "cuda/kernels/numbers.h"
#include "problem/quantized.h"

namespace qfuse::cuda {

// The scale for sizes up to `largest`, as the bits that are stored.
QFUSE_DEVICE uint32_t scale_bits(const QuantizedMatrix& result, uint32_t largest) {
  using namespace formats;
  if (result.scales.format.exponents()) return E8M0::scale_for(largest, bits_of_float(result.top), result.ceil);
  return bits_of_float(scale_for(float_of_bits(largest), result.top));
}

template <typename Values>
QFUSE_DEVICE uint32_t largest_in(const Chunk& area, const Team& team, const Values& values) {
  return team.largest(vectors_in(area), [&](int64_t index) {
    const Place at = vector_at(area, index);
    return largest_size(at, values(at));
  });
}

// For an area under one scale.
template <typename Values>
QFUSE_DEVICE void encode_area(const QuantizedMatrix& result, const Chunk& area, uint32_t stored_scale, const Team& team,
                              const Values& values) {
  const float scale =
      result.scales.format.exponents() ? formats::E8M0::decode(stored_scale) : formats::float_of_bits(stored_scale);
  team.each(vectors_in(area), [&](int64_t index) {
    const Place at = vector_at(area, index);
    store_codes(result.codes, at, scale > 0 ? encode_codes(result.codes.type(), values(at) / splat(scale)) : Bits{});
  });
}

// Quantizes all that one row of scales covers. `scale_for(largest)` is as scale_bits.
template <typename Values, typename ScaleFor>
QFUSE_DEVICE void quantize_rows(const QuantizedMatrix& result, const Chunk& rows, int64_t row_of_scales,
                                const Team& team, const Values& values, const ScaleFor& scale_for) {
  const GroupScales& scales = result.scales;
  const int64_t groups = scales.groups_of(rows.columns).end;
  const bool small_groups = scales.format.grouped() && scales.format.rows == 1;
  const int threads = small_groups ? static_cast<int>(scales.format.depth / kLanes) : kBlockThreads;
  team.split(threads, groups, [&](const Team& part, int64_t group) {
    const Chunk area{rows.rows,
                     scales.format.grouped() ? rows.columns.slice(group, scales.format.depth) : rows.columns};
    const uint32_t scale = scale_for(largest_in(area, part, values));
    encode_area(result, area, scale, part, values);
    part.each(1, [&](int64_t /*only*/) { write_element(scales.values, row_of_scales, group, scale); });
  });
  if (result.padded) team.each(1, [&](int64_t /*only*/) { write_element(scales.values, row_of_scales, groups, 0); });
}

// For any granularity but the whole tensor.
struct QuantizeJob {
  QuantizeProblem problem;

  [[nodiscard]] constexpr int64_t blocks() const {
    return problem.rows == 0 ? 0 : problem.quantized.scales.block_of(problem.rows - 1) + 1;
  }

  QFUSE_DEVICE void run(int64_t block) const {
    const QuantizedMatrix& result = problem.quantized;
    quantize_rows(
        result, {result.scales.rows_of(block), {0, problem.columns}}, block, Team(),
        [&](Place at) { return load(problem.values, at); },
        [&](uint32_t largest) { return scale_bits(result, largest); });
  }
};

// One scale for the whole tensor takes two launches, in which each block has the same share of the rows.
struct QuantizeTensorJob {
  static constexpr int64_t kMostShares = 1024;
  enum class Pass : uint8_t { measure, encode };

  QuantizeProblem problem;
  uint32_t* largest_of_share;
  Pass pass;

  // A tensor without rows still has a scale.
  [[nodiscard]] constexpr int64_t blocks() const {
    return problem.rows < 1 ? 1 : problem.rows < kMostShares ? problem.rows : kMostShares;
  }

  QFUSE_DEVICE void run(int64_t block) const {
    const Team team;
    const Chunk area{Range{0, problem.rows}.share(block, blocks()), {0, problem.columns}};
    const auto values = [&](Place at) { return load(problem.values, at); };
    if (pass == Pass::measure) {
      const uint32_t largest = largest_in(area, team, values);
      team.each(1, [&](int64_t /*only*/) { largest_of_share[block] = largest; });
      return;
    }
    const QuantizedMatrix& result = problem.quantized;
    const uint32_t scale =
        scale_bits(result, team.largest(blocks(), [&](int64_t share) { return largest_of_share[share]; }));
    encode_area(result, area, scale, team, values);
    if (block == 0) team.each(1, [&](int64_t /*only*/) { write_element(result.scales.values, 0, 0, scale); });
  }
};

struct DequantizeJob {
  QuantizeProblem problem;

  [[nodiscard]] constexpr Chunk area() const { return {{0, problem.rows}, {0, problem.columns}}; }
  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(area())); }

  QFUSE_DEVICE void run(int64_t block) const {
    const Matrix& codes = problem.quantized.codes;
    each_vector(area(), block, [&](Place at) {
      const float scale = scale_of(problem.quantized.scales, at.row, at.column);
      store(problem.values, at, decode_codes(codes.type(), load_codes(codes, at)) * splat(scale));
    });
  }
};

}  // namespace qfuse::cuda
