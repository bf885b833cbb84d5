#include "cpu/matmul/mx_scales.h"

#include <algorithm>
#include <cstring>

#include "cpu/matmul/blocking.h"
#include "formats/e8m0.h"

namespace qfuse::cpu {
namespace {

constexpr uint32_t kUnitWord = kUnitExponent * 0x01010101U;

}  // namespace

bool all_moderate(const uint32_t* exponents, int64_t words) {
  const auto* const codes = reinterpret_cast<const uint8_t*>(exponents);
  uint8_t least = kUnitExponent;
  uint8_t most = kUnitExponent;
  for (int64_t i = 0; i < words * kWordBytes; ++i) {
    least = std::min(least, codes[i]);
    most = std::max(most, codes[i]);
  }
  return is_moderate(least) && is_moderate(most);
}

void gather_exponents(const Kernels& kernels, const Matrix& codes, Range columns, Range groups, uint32_t* exponents) {
  const int64_t panel_columns = kernels.panel_columns;
  const int64_t stride = columns.size() > 1 ? codes.at(columns.begin + 1, 0) - codes.at(columns.begin, 0) : 0;
  const bool regular = columns.size() == panel_columns && codes.dense_rows();
  // A vector holds as many scales as a panel has columns.
  int64_t word = regular ? groups.size() / panel_columns * panel_columns / kWordBytes : 0;
  if (word > 0) kernels.transpose_words(codes.at(columns.begin, groups.begin), stride, panel_columns, word, exponents);
  for (exponents += word * panel_columns; word * kWordBytes < groups.size(); ++word, exponents += panel_columns) {
    const Range four = groups.slice(word, kWordBytes);
    if (regular && four.size() == kWordBytes) {
      const std::byte* const first = codes.at(columns.begin, four.begin);
      for (int64_t i = 0; i < panel_columns; ++i) std::memcpy(exponents + i, first + i * stride, kWordBytes);
      continue;
    }
    std::fill_n(exponents, panel_columns, kUnitWord);
    for (int64_t group = 0; group < four.size(); ++group) {
      const std::byte* const first = codes.at(columns.begin, four.begin + group);
      for (int64_t i = 0; i < columns.size(); ++i)
        reinterpret_cast<std::byte*>(exponents + i)[group] = first[i * stride];
    }
  }
}

void multiply_with_extreme_scales(const ProductKernels& kernels, const PanelProduct& job, int64_t panel_columns,
                                  float* sums) {
  static constexpr auto kUnitScales = [] {
    std::array<float, kMostTileRows * kMaxBlockGroups> scales{};
    scales.fill(1);
    return scales;
  }();
  std::array<uint32_t, kMaxPanelColumns> ones{};
  ones.fill(kUnitWord);
  PanelProduct unscaled = job;
  unscaled.totals = reinterpret_cast<uint32_t*>(sums);
  unscaled.totals_stride = panel_columns;
  unscaled.first = true;
  unscaled.row_scales = kUnitScales.data();
  unscaled.exponents = ones.data();
  for (int64_t group = 0; group * job.group_words < job.words; ++group) {
    const Range words = Range{0, job.words}.slice(group, job.group_words);
    unscaled.activations = job.activations + words.begin;
    unscaled.row_starts = job.row_starts + group;
    unscaled.panel = job.panel + words.begin * panel_columns / kPanelBands;
    unscaled.words = words.size();
    Prefetcher idle;
    kernels.multiply(unscaled, idle);

    // A float times two powers of two is exact in a double.
    std::array<double, kMaxPanelColumns> column_scales{};
    for (int64_t i = 0; i < panel_columns; ++i) {
      column_scales[i] = formats::E8M0::decode(job.exponents[group / 4 * panel_columns + i] >> (8 * (group % 4)));
    }
    for (int64_t row = 0; row < job.rows; ++row) {
      auto* const totals = reinterpret_cast<float*>(job.totals + row * job.totals_stride);
      if (job.first && group == 0) std::fill_n(totals, panel_columns, 0.0F);
      const double row_scale = job.row_scales[row * kMaxBlockGroups + group];
      for (int64_t i = 0; i < panel_columns; ++i) {
        totals[i] += static_cast<float>(sums[row * panel_columns + i] * column_scales[i] * row_scale);
      }
    }
  }
}

}  // namespace qfuse::cpu
