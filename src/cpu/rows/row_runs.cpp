#include "cpu/rows/row_runs.h"

#include <cstring>

#include "cpu/elements.h"

namespace qfuse::cpu {
namespace {

// Smaller inputs are likely to be in a cache, from which the hardware fetches them well enough.
constexpr int64_t kLeastFetchedRowBytes = 2 * kMiB;
// With inputs this large, the first outputs have left the last-level cache before the call ends.
constexpr int64_t kLeastStreamedBytes = 12 * kMiB;

}  // namespace

const float* ParameterRun::of(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, bool squared) {
  if (!matrix) return nullptr;
  if (row == row_ && columns == columns_) return values_.data();
  row_ = row;
  columns_ = columns;
  read_floats(kernels, matrix, row, columns, values_.data());
  if (squared) std::for_each_n(values_.begin(), columns.size(), [](float& value) { value *= value; });
  return values_.data();
}

const float* ParameterRun::of(const Kernels& kernels, const RowParameter& parameter, int64_t row, Range columns,
                              bool repeated, bool squared) {
  if (parameter.count == 0 || !parameter) return of(kernels, parameter.values, 0, columns, squared);
  const float value = read_float(parameter.values, 0, row % parameter.count);
  std::fill_n(values_.begin(), repeated ? columns.size() : 1, squared ? value * value : value);
  return values_.data();
}

ScaleAndOffset scale_for_range(const DynamicScales& dynamic, float least, float most) {
  if (dynamic.rule == ScaleRule::range) {
    const float scale = (most - least) * (1 / dynamic.span);
    return {scale, dynamic.top - most / scale};
  }
  const float size = std::abs(-least > most ? least : most);
  if (dynamic.rule == ScaleRule::reciprocal) return {size * (1 / dynamic.top), 0};
  return {std::min(size / dynamic.top, dynamic.most_scale), 0};
}

void sizes_to_scales(const DynamicScales& dynamic, std::span<float> sizes) {
  const float top = dynamic.top;
  const float most = dynamic.most_scale;
  for (float& size : sizes) size = std::min(size / top, most);
}

void write_found(const DynamicScales& dynamic, int64_t block, int64_t group, ScaleAndOffset found) {
  std::memcpy(dynamic.scales.values.at(block, group), &found.scale, sizeof(float));
  if (dynamic.offsets) std::memcpy(dynamic.offsets.at(block, group), &found.offset, sizeof(float));
}

void ColumnRanges::reset(int64_t count) {
  std::fill_n(lows_.begin(), count, INFINITY);
  std::fill_n(highs_.begin(), count, -INFINITY);
}

std::array<float, 2> ColumnRanges::range_of(Range columns) const {
  if (columns.empty()) return {0, 0};
  float least = INFINITY;
  float most = -INFINITY;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    if (std::isnan(highs_[column])) return {NAN, NAN};
    least = std::min(least, lows_[column]);
    most = std::max(most, highs_[column]);
  }
  return {least, most};
}

RowStreams::RowStreams(const Kernels& kernels, const RowsProblem& problem)
    : kernels_(kernels),
      problem_(problem),
      second_input_(problem.gate                             ? &problem.gate->up
                    : problem.norm && problem.norm->residual ? &problem.norm->residual
                                                             : &problem.input),
      bytes_(bytes_of(problem.input.type(), problem.rows * problem.width)) {}

RowStreams::~RowStreams() {
  if (bytes_ >= kLeastStreamedBytes) kernels_.finish_stores();
}

bool RowStreams::stores_past_caches(const Matrix& output) const {
  // An output that replaces an input is in the cache already.
  return bytes_ >= kLeastStreamedBytes && output && output.dense_rows() && output.data() != problem_.input.data() &&
         output.data() != second_input_->data();
}

RowTraffic RowStreams::fetching(int64_t row, int64_t column, int pass, const Matrix& output) const {
  RowTraffic ahead{.wide_inputs = bits_of(problem_.input.type()) == 32};
  ahead.traffic.past_caches = stores_past_caches(output);
  if (bytes_ >= kLeastFetchedRowBytes && row < problem_.rows) {
    ahead.traffic.upcoming = {problem_.input.at(row, column) + pass * kCacheLine,
                              second_input_->at(row, column) + pass * kCacheLine};
  }
  return ahead;
}

RowTraffic RowStreams::fetching_all(int64_t row, int64_t column, const Matrix& output) const {
  RowTraffic ahead = fetching(row, column, 0, output);
  ahead.every_line = second_input_ != &problem_.input;
  if (!ahead.every_line && ahead.traffic.upcoming[1] != nullptr) ahead.traffic.upcoming[1] += kCacheLine;
  return ahead;
}

}  // namespace qfuse::cpu
