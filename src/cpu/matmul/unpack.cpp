// Reads rows back out of a packed weight, so that one copy serves as a model's embeddings and as its head.
#include "cpu/codes.h"
#include "cpu/elements.h"
#include "cpu/matmul/weights.h"
#include "formats/bfloat16.h"

namespace qfuse::cpu {

void WeightPanels::unpack(int64_t column, Range depths, float* values) const {
  const int64_t lane = column % layout_.nr;
  const int64_t first = column - lane;
  const int64_t together = layout_.stream_columns();
  const std::byte* const line =
      weights_.data + codes_offset(first, 0) + lane / together * packed_stream_stride_ + lane % together * layout_.kr;
  std::array<std::byte, kMxDepth> codes{};
  const int64_t origin = bytes_of(weights_.type, depths.begin);
  for (int64_t i = 0; i < bytes_of(weights_.type, depths.size()); ++i) {
    const int64_t byte = origin + i;
    codes[i] = line[(byte - byte % layout_.kr) * together + byte % layout_.kr] ^
               static_cast<std::byte>(layout_.flip >> (8 * (byte % kWordBytes)));
  }

  const ScaleFormat& format = groups_.format;
  const int64_t group = groups_.groups_of(depths).begin;
  // The byte with this group's value, among a panel's [word][nr].
  const auto in_words = [&](int64_t offset, int bits) {
    const int64_t byte = group * bits / 8;
    return weights_.data + offset + (byte / kWordBytes * layout_.nr + lane) * kWordBytes + byte % kWordBytes;
  };
  float scale = 0;
  if (has_column_groups(format)) {
    const DataType type = type_in_words(format.type);
    scale = read_float(Matrix(View(in_words(scales_offset(first, 0), bits_of(type)), type, {1}), 1), 0, 0);
  } else {
    scale = format.grouped() ? read_float(groups_.values, column / format.rows, group)
                             : read_float(problem_.column_scales, 0, column);
  }
  float zero_point = 0;
  if (format.zero_points) {
    const int bits = packed_zero_point_bits();
    const auto byte = static_cast<uint8_t>(*in_words(zero_points_offset(first, 0), bits));
    zero_point = static_cast<float>(static_cast<int8_t>(byte << (8 - bits - group * bits % 8)) >> (8 - bits));
  }
  const CodeTable& table = code_table(weights_.type);
  for (int64_t i = 0; i < depths.size(); ++i)
    values[i] = scale * (formats::BFloat16::decode(table.bf16[code_at(codes.data(), weights_.type, i)]) - zero_point);
}

void unpack_rows(Context& context, const ProductProblem& problem, bool rotated, std::span<const int64_t> rows,
                 const Matrix& result) {
  const Kernels& kernels = context.kernels();
  const WeightPanels panels(kernels, kernels.matmuls.find(problem.weights.type), problem);
  context.run_over({0, std::ssize(rows)}, problem.k * kWordBytes, [&](Range share, const Worker& /*worker*/) {
    std::array<float, kMxDepth> values{};
    for (int64_t index = share.begin; index < share.end; ++index) {
      for (int64_t step = 0; step * kMxDepth < problem.k; ++step) {
        const Range depths = Range{0, problem.k}.slice(step, kMxDepth);
        panels.unpack(rows[index], depths, values.data());
        if (rotated) kernels.rotate(values.data(), depths.size());
        write_floats(kernels, result, index, depths, values.data());
      }
    }
  });
}

}  // namespace qfuse::cpu
