#include "cpu/matmul/mx_scales.h"

#include <algorithm>

#include "cpu/matmul/blocking.h"
#include "formats/e8m0.h"

namespace qfuse::cpu {

bool all_moderate(const uint32_t* exponents, int64_t depth, int64_t nr) {
  const int64_t words = ceil_div(depth, kWordBytes * kMxDepth) * nr;
  const auto* const codes = reinterpret_cast<const uint8_t*>(exponents);
  uint8_t least = kUnitExponent;
  uint8_t most = kUnitExponent;
  for (int64_t i = 0; i < words * kWordBytes; ++i) {
    least = std::min(least, codes[i]);
    most = std::max(most, codes[i]);
  }
  return is_moderate(least) && is_moderate(most);
}

bool scales_nothing(uint8_t scale, const std::byte* codes, DataType type, Range group) {
  const CodeTable& table = code_table(type);
  for (int64_t i = group.begin; i < group.end; ++i) {
    if ((table.bf16[code_at(codes, type, i)] & 0x7FFF) != 0) return false;
  }
  return scale != formats::E8M0::kNaN;
}

void multiply_with_extreme_scales(const MatmulKernel& kernel, const PanelJob& job, DataType weight_type, float* sums) {
  static constexpr auto kUnitRowScales = [] {
    std::array<float, kMaxMc * kMaxSegmentGroups> scales{};
    scales.fill(1);
    return scales;
  }();
  std::array<uint32_t, kMaxNr> unit_exponents{};
  unit_exponents.fill(kUnitWord);
  const int64_t nr = kernel.panel.nr;
  for (int64_t group = 0; group * kMxDepth < job.depth; ++group) {
    const Range depths = Range{0, job.depth}.slice(group, kMxDepth);
    const int64_t skipped_bytes = bytes_of(weight_type, depths.begin) * kernel.panel.stream_columns();
    Prefetcher idle;
    kernel.run({.rows = job.rows,
                .depth = depths.size(),
                .x = {job.x.codes + kernel.row_packers.offset(0, depths.begin), kUnitRowScales.data(),
                      job.x.starts == nullptr ? nullptr : job.x.starts + group, job.x.rows_per_segment},
                .weights = {job.weights.start + skipped_bytes, job.weights.stride},
                .scales = {Scaling::mx, kMxDepth, job.scales.of_blocks, unit_exponents.data()},
                .totals = {reinterpret_cast<uint32_t*>(sums), nr, true},
                .table = job.table,
                .spare = job.spare},
               idle);

    // A float times two powers of two is exact in a double.
    std::array<double, kMaxNr> column_scales{};
    for (int64_t i = 0; i < nr; ++i) {
      column_scales[i] = formats::E8M0::decode(job.scales.of_columns[group / 4 * nr + i] >> (8 * (group % 4)));
    }
    for (int64_t row = 0; row < job.rows; ++row) {
      auto* const totals = reinterpret_cast<float*>(job.totals.values + row * job.totals.stride);
      if (job.totals.first && group == 0) std::fill_n(totals, nr, 0.0F);
      const double row_scale = job.x.scales[row * kMaxSegmentGroups + group];
      for (int64_t i = 0; i < nr; ++i) {
        totals[i] += static_cast<float>(sums[row * nr + i] * column_scales[i] * row_scale);
      }
    }
  }
}

}  // namespace qfuse::cpu
