#include "cpu/packed_activations.h"

#include "cpu/codes.h"
#include "cpu/group_scales.h"

namespace qfuse::cpu {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr int64_t kMostBandBytes = 24 * kMiB;

}  // namespace

PackedActivations::PackedActivations(Context& context, const ProductProblem& problem, const ProductKernels& kernels)
    : context_(context),
      problem_(problem),
      kernels_(kernels),
      blocks_(ceil_div(problem.k, kernels.block_depth)),
      groups_per_block_(problem.group_scales.depth == 0 ? 0 : kernels.block_depth / problem.group_scales.depth) {}

int64_t PackedActivations::most_rows() const {
  return std::max<int64_t>(kMostBandBytes / (words_per_row() * kWordBytes), 1);
}

void PackedActivations::pack(Range rows) {
  if (rows == rows_) return;
  const int64_t row_bytes = words_per_row() * kWordBytes;
  operands_ = reinterpret_cast<uint32_t*>(context_.shared_scratch(rows.size() * row_bytes));
  row_offsets_ = operands_ + rows.size() * blocks_ * kBlockSteps;
  scales_ = reinterpret_cast<float*>(row_offsets_ + rows.size());
  rows_ = rows;
  moderate_ = true;
  context_.run_over(rows, row_bytes, [&](Range share, const Worker& /*worker*/) {
    for (int64_t row = share.begin; row < share.end; ++row) pack_row(row);
  });
}

void PackedActivations::pack_row(int64_t row) {
  const DataType type = problem_.activations.type();
  const CodeTable* const table = code_table(type);
  const GroupScales& group_scales = problem_.group_scales;
  const std::byte* const elements = problem_.activations.at(row, 0);
  uint32_t offset = 0;
  for (int64_t block = 0; block < blocks_; ++block) {
    const Range depths = Range{0, problem_.k}.slice(block, kernels_.block_depth);
    const int64_t padded = round_up(depths.size(), kMaxPanelColumns);
    const std::byte* codes = elements + bytes_of(type, depths.begin);
    std::array<std::byte, kMaxBlockDepth> staged;
    if (bits_of(type) != 8 || padded != depths.size()) {
      stage_codes(codes, type, depths.size(), padded, staged.data());
      codes = staged.data();
    }
    offset += kernels_.pack_activations(codes, padded, table, operands_ + index_of(block, row) * kBlockSteps);

    if (groups_per_block_ == 0) continue;
    const Range groups = group_scales.groups_of(depths);
    if (!read_row_scales(group_scales, row, groups, scales_ + index_of(block, row) * groups_per_block_))
      moderate_ = false;
  }
  row_offsets_[index_of(0, row)] = offset;
}

}  // namespace qfuse::cpu
