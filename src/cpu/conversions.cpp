#include "cpu/conversions.h"

#include <cstring>

#include "cpu/elements.h"

namespace qfuse::cpu {

void pack_scales(const ScalePackingProblem& problem) {
  for (int64_t i = 0; i < problem.count; ++i) {
    const float offset = problem.offsets ? read_float(problem.offsets, 0, i) : 0;
    const uint64_t word = formats::PackedScale::encode(read_float(problem.scales, 0, i), offset, problem.rounding);
    std::memcpy(problem.words.at(0, i), &word, sizeof word);
  }
}

// The workspace holds the result until all of the source has been read.
void convert_to_nz(const NzConversionProblem& problem, std::byte* workspace) {
  using formats::Nz;
  const auto& [source, nz] = problem;
  std::memset(workspace, 0, nz.bytes());
  for (int64_t row = 0; row < nz.rows; ++row) {
    for (int64_t strip = 0; strip < nz.strips(); ++strip) {
      const Range columns = Range{0, nz.columns}.slice(strip, Nz::kStripWidth);
      std::array<std::byte, Nz::kStripWidth> spare{};
      std::memcpy(workspace + nz.offset(row, columns.begin), source.read(row, columns, spare.data()), columns.size());
    }
  }
  std::memcpy(source.data(), workspace, nz.bytes());
}

}  // namespace qfuse::cpu
