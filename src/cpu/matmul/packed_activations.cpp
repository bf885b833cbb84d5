#include "cpu/matmul/packed_activations.h"

#include <cstring>

#include "cpu/codes.h"
#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"
#include "formats/e8m0.h"

namespace qfuse::cpu {
namespace {

constexpr int64_t kMostBandBytes = 24 * kMiB;
// The packers take a multiple of this.
constexpr int64_t kPaddedBytes = 16 * kWordBytes;

bool all_zero(const std::byte* codes, DataType type, Range elements) {
  for (int64_t i = elements.begin; i < elements.end; ++i) {
    if ((code_table(type)->bf16[code_at(codes, type, i)] & 0x7FFF) != 0) return false;
  }
  return true;
}

}  // namespace

PackedActivations::PackedActivations(Context& context, const ProductProblem& problem, const ProductKernels& kernels)
    : context_(context),
      problem_(problem),
      kernels_(kernels),
      blocks_(ceil_div(problem.k, kernels.block_depth)),
      groups_per_block_(problem.weight_groups.depth == 0 ? 0 : kMaxBlockGroups),
      starts_per_block_(problem.activations.type() == DataType::e2m1 ? kMaxBlockGroups : 0) {}

int64_t PackedActivations::most_rows() const {
  return std::max<int64_t>(kMostBandBytes / (words_per_row() * kWordBytes), 1);
}

void PackedActivations::pack(Range rows) {
  if (rows == rows_) return;
  const int64_t row_bytes = words_per_row() * kWordBytes;
  operands_ = reinterpret_cast<uint32_t*>(context_.shared_scratch(rows.size() * row_bytes));
  starts_ = operands_ + rows.size() * blocks_ * kBlockSteps;
  row_offsets_ = starts_ + rows.size() * blocks_ * starts_per_block_;
  scales_ = reinterpret_cast<float*>(row_offsets_ + rows.size());
  rows_ = rows;
  moderate_ = true;
  context_.run_over(rows, row_bytes, [&](Range share, const Worker& /*worker*/) {
    for (int64_t row = share.begin; row < share.end; ++row) {
      uint32_t offset = 0;
      for (int64_t block = 0; block < blocks_; ++block) offset += pack_block(row, block);
      row_offsets_[index_of(0, row)] = offset;
    }
  });
}

void PackedActivations::aim(PanelProduct& job, int64_t row, int64_t depth) const {
  const int64_t index = index_of(depth / kernels_.block_depth, row);
  const int64_t skipped = depth % kernels_.block_depth;
  const int64_t group = groups_per_block_ == 0 ? 0 : skipped / problem_.weight_groups.depth;
  job.activations = operands_ + index * kBlockSteps + bytes_of(problem_.weights.type, skipped) / kWordBytes;
  job.rows_per_block = rows_.size();
  job.row_starts = starts_ + index * starts_per_block_ + group;
  job.row_scales = scales_ + index * groups_per_block_ + group;
}

uint32_t PackedActivations::pack_block(int64_t row, int64_t block) {
  const DataType type = problem_.activations.type();
  const Range depths = Range{0, problem_.k}.slice(block, kernels_.block_depth);
  const int64_t index = index_of(block, row);
  uint32_t* const packed = operands_ + index * kBlockSteps;

  std::array<std::byte, bytes_of(DataType::bfloat16, kMaxBlockDepth)> spare;
  const std::byte* elements = problem_.activations.read(row, depths, spare.data());
  if (groups_per_block_ != 0) read_scales(row, depths, elements, scales_ + index * groups_per_block_);

  const int64_t bytes = bytes_of(problem_.weights.type, depths.size());
  const int64_t padded = round_up(bytes, kPaddedBytes);
  if (bits_of(type) == bits_of(problem_.weights.type)) {
    if (padded != bytes) {
      elements = static_cast<std::byte*>(std::memmove(spare.data(), elements, bytes));
      std::memset(spare.data() + bytes, 0, padded - bytes);
    }
    return kernels_.pack_codes(elements, padded / kWordBytes, code_table(type), packed,
                               starts_ + index * starts_per_block_);
  }

  std::array<uint16_t, kMaxBlockDepth> values;
  if (const CodeTable* const table = code_table(type)) {
    for (int64_t i = 0; i < depths.size(); ++i) values[i] = table->bf16[code_at(elements, type, i)];
  } else {
    std::memcpy(values.data(), elements, bytes_of(type, depths.size()));
  }
  std::fill(values.begin() + depths.size(), values.begin() + padded * 8 / bits_of(problem_.weights.type), 0);
  kernels_.pack_values(values.data(), padded / kWordBytes, packed);
  return 0;
}

void PackedActivations::read_scales(int64_t row, Range depths, const std::byte* elements, float* scales) {
  const GroupScales& source = problem_.activation_groups;
  const Range groups = problem_.weight_groups.groups_of(depths);
  if (!source) {
    std::fill_n(scales, groups.size(), 1.0F);
  } else if (!source.mx()) {
    read_floats(context_.kernels(), source.values, source.block_of(row), groups, scales);
  } else {
    std::array<std::byte, kMaxBlockGroups> spare;
    const std::byte* const codes = source.values.read(row, groups, spare.data());
    for (int64_t group = 0; group < groups.size(); ++group) {
      const auto code = static_cast<uint8_t>(codes[group]);
      scales[group] = formats::E8M0::decode(code);
      if (is_moderate(code)) continue;
      // Quantizers give a group of zeros the smallest scale, which should not slow all the others down.
      if (code != formats::E8M0::kNaN &&
          all_zero(elements, problem_.activations.type(), Range{0, depths.size()}.slice(group, kMxDepth))) {
        scales[group] = 1;
      } else {
        moderate_ = false;
      }
    }
  }
}

}  // namespace qfuse::cpu
