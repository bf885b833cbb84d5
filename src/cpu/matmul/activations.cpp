#include "cpu/matmul/activations.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"
#include "formats/e8m0.h"

namespace qfuse::cpu {
namespace {

constexpr int64_t kMostPassBytes = 24 * kMiB;

template <typename T>
T* offset_or_null(T* array, int64_t index) {
  return array == nullptr ? nullptr : array + index;
}

}  // namespace

PackedActivations::PackedActivations(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                                     const RowOrder* order)
    : context_(context),
      problem_(problem),
      order_(order),
      packers_(kernel.row_packers),
      kc_(kernel.kc),
      segments_(ceil_div(problem.k, kc_)),
      group_depth_((problem.integer_groups() ? problem.activation_groups : problem.weight_groups).format.depth) {
  assert(!problem.activation_groups || problem.activation_groups.format.depth == group_depth_);
}

int64_t PackedActivations::bytes_per_row() const {
  const int64_t per_group = (group_depth_ != 0 ? 1 : 0) + (packers_.has_starts ? 1 : 0);
  return (segments_ * (packers_.words + per_group * kMaxSegmentGroups) + 1) * kWordBytes;
}

int64_t PackedActivations::most_rows() const { return std::max<int64_t>(kMostPassBytes / bytes_per_row(), 1); }

int64_t PackedActivations::bytes_for(int64_t rows) const {
  constexpr int64_t kGapsBytes = 3 * kCacheLine;
  return round_up(rows, packers_.interleaved) * bytes_per_row() + kGapsBytes;
}

void PackedActivations::pack(Range rows) {
  if (rows == rows_) return;
  rows_ = rows;
  padded_rows_ = round_up(rows.size(), packers_.interleaved);
  moderate_ = true;

  auto* next = reinterpret_cast<uint32_t*>(context_.shared_scratch(bytes_for(rows.size())));
  const auto take = [&](int64_t words_per_segment) {
    uint32_t* const end = next + padded_rows_ * segments_ * words_per_segment;
    forbid(end, kCacheLine);
    return std::exchange(next, end + kCacheLine / kWordBytes);
  };
  codes_ = take(packers_.words);
  starts_ = packers_.has_starts ? take(kMaxSegmentGroups) : nullptr;
  scales_ = group_depth_ != 0 ? reinterpret_cast<float*>(take(kMaxSegmentGroups)) : nullptr;
  row_offsets_ = next;

  context_.run_over(rows, bytes_per_row(), [&](Range share, const Worker& /*worker*/) {
    for (int64_t row = share.begin; row < share.end; ++row) {
      const int64_t source = source_of(row);
      uint32_t offset = 0;
      for (int64_t segment = 0; segment < segments_; ++segment) offset += pack_segment(row, source, segment);
      row_offsets_[row - rows.begin] = offset;
    }
  });
}

uint32_t* PackedActivations::codes_at(int64_t segment, int64_t row, int64_t depth) const {
  return codes_ + segment * padded_rows_ * packers_.words + packers_.offset(row - rows_.begin, depth);
}

PackedRows PackedActivations::at(int64_t row, int64_t depth) const {
  assert(row >= rows_.begin && row < rows_.end && (row - rows_.begin) % packers_.interleaved == 0);
  assert(depth % (group_depth_ == 0 ? kBlockSide : group_depth_) == 0);
  const int64_t segment = depth / kc_;
  const int64_t within = depth % kc_;
  const int64_t group = first_group(segment, row) + (group_depth_ == 0 ? 0 : within / group_depth_);
  return {codes_at(segment, row, within), offset_or_null(scales_, group), offset_or_null(starts_, group), padded_rows_};
}

uint32_t PackedActivations::pack_segment(int64_t row, int64_t source, int64_t segment) {
  const DataType type = problem_.activations.type();
  const Range depths = Range{0, problem_.k}.slice(segment, kc_);
  const int64_t padded = round_up(depths.size(), packers_.padding);
  uint32_t* const packed = codes_at(segment, row, 0);

  std::array<std::byte, bytes_of(DataType::bfloat16, kMaxKc)> spare;
  const std::byte* elements = problem_.activations.read(source, depths, spare.data());
  const int64_t bytes = bytes_of(type, depths.size());
  if (scales_ != nullptr) read_scales(source, depths, elements, scales_ + first_group(segment, row));

  if (bits_of(type) == packers_.code_bits) {
    if (padded != depths.size()) {
      elements = static_cast<std::byte*>(std::memmove(spare.data(), elements, bytes));
      std::memset(spare.data() + bytes, 0, bytes_of(type, padded) - bytes);
    }
    return packers_.pack_codes(elements, padded, code_table(type), packed,
                               offset_or_null(starts_, first_group(segment, row)));
  }

  std::array<uint16_t, kMaxKc> values;
  if (type == DataType::bfloat16) {
    std::memcpy(values.data(), elements, bytes);
  } else {
    const CodeTable& table = code_table(type);
    for (int64_t i = 0; i < depths.size(); ++i) values[i] = table.bf16[code_at(elements, type, i)];
  }
  std::fill(values.begin() + depths.size(), values.begin() + padded, 0);
  packers_.pack_values(values.data(), padded, packed);
  return 0;
}

void PackedActivations::read_scales(int64_t row, Range depths, const std::byte* elements, float* scales) {
  const GroupScales& source = problem_.activation_groups;
  const Range groups{depths.begin / group_depth_, ceil_div(depths.end, group_depth_)};
  if (!source) {
    std::fill_n(scales, groups.size(), 1.0F);
  } else if (source.format != kMxScales) {
    read_floats(context_.kernels(), source.values, source.block_of(row), groups, scales);
  } else {
    std::array<std::byte, kMaxSegmentGroups> spare;
    const std::byte* const codes = source.values.read(row, groups, spare.data());
    for (int64_t group = 0; group < groups.size(); ++group) {
      const auto code = static_cast<uint8_t>(codes[group]);
      scales[group] = formats::E8M0::decode(code);
      if (is_moderate(code)) continue;
      if (scales_nothing(code, elements, problem_.activations.type(), Range{0, depths.size()}.slice(group, kMxDepth))) {
        scales[group] = 1;
      } else {
        moderate_ = false;
      }
    }
  }
}

}  // namespace qfuse::cpu
