// What both of the drivers over rows need: runs of a row as floats, the scales' rules, and the traffic to memory.
#pragma once

#include <span>

#include "cpu/context.h"
#include "problem/rows.h"

namespace qfuse::cpu {

using RowRun = ScratchArray<float, kRowRun, 5>;

inline std::byte* bytes_in(RowRun& run) { return reinterpret_cast<std::byte*>(run.data()); }

// A run of a parameter as floats, converted only when another is asked for.
class ParameterRun {
 public:
  // Null for an absent one.
  const float* of(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, bool squared = false);
  // A parameter with a value for each row gives just that value, or with `repeated` a run of it.
  const float* of(const Kernels& kernels, const RowParameter& parameter, int64_t row, Range columns, bool repeated,
                  bool squared = false);

 private:
  RowRun values_;
  int64_t row_ = -1;
  Range columns_;
};

struct ScaleAndOffset {
  float scale;
  float offset;
};

// For values from `least` to `most`, of which `most` may be NaN. Not for MX.
ScaleAndOffset scale_for_range(const DynamicScales& dynamic, float least, float most);
// The same for blocks, whose rule is the quotient.
void sizes_to_scales(const DynamicScales& dynamic, std::span<float> sizes);
void write_found(const DynamicScales& dynamic, int64_t block, int64_t group, ScaleAndOffset found);

// The smallest and the largest value in each of some columns.
class ColumnRanges {
 public:
  void reset(int64_t count);
  void include(const Kernels& kernels, const float* values, int64_t count) {
    kernels.rows.widen_ranges(values, count, lows_.data(), highs_.data());
  }
  // Over some of the columns.
  [[nodiscard]] std::array<float, 2> range_of(Range columns) const;

 private:
  RowRun lows_;
  RowRun highs_;
};

// Decides what the passes fetch ahead, and whether they store past the caches.
class RowStreams {
 public:
  RowStreams(const Kernels& kernels, const RowsProblem& problem);
  RowStreams(const RowStreams&) = delete;
  RowStreams& operator=(const RowStreams&) = delete;
  ~RowStreams();

  [[nodiscard]] bool stores_past_caches(const Matrix& output) const;
  // The first pass over a run fetches the even cache lines of the inputs at this place, and the second the odd ones.
  [[nodiscard]] RowTraffic fetching(int64_t row, int64_t column, int pass, const Matrix& output = {}) const;
  // For a run that only one pass fetches.
  [[nodiscard]] RowTraffic fetching_all(int64_t row, int64_t column, const Matrix& output = {}) const;

 private:
  const Kernels& kernels_;
  const RowsProblem& problem_;
  const Matrix* second_input_;
  int64_t bytes_;
};

// For an output whose scales span several rows.
void quantize_tall_groups(Context& context, const RowsProblem& problem);

}  // namespace qfuse::cpu
