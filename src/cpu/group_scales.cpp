#include "cpu/group_scales.h"

#include <cstring>

#include "cpu/kernels.h"
#include "formats/e8m0.h"

namespace qfuse::cpu {
namespace {

constexpr uint32_t kUnitCode = formats::kFloat32Bias;

// A group's sum is zero, or lies between 2^-32 and 2^37 in size.
bool moderate(uint32_t code) {
  constexpr uint32_t kReach = 40;
  return code - (kUnitCode - kReach) <= 2 * kReach;
}

float float_at(const Matrix& matrix, int64_t row, int64_t column) {
  float value = 0;
  std::memcpy(&value, matrix.at(row, column), sizeof value);
  return value;
}

// Up to four groups, gathered as one word for each column so that the rest can be done in vectors.
bool read_e8m0_columns(const Matrix& codes, Range columns, Range groups, int64_t panel_columns, float* scales) {
  std::array<uint32_t, kMaxPanelColumns> words{};
  words.fill(kUnitCode * 0x01010101);
  const std::byte* const first = codes.at(columns.begin, groups.begin);
  const int64_t stride = columns.size() > 1 ? codes.at(columns.begin + 1, groups.begin) - first : 0;
  const auto gather = [&](int64_t bytes) {
    for (int64_t i = 0; i < columns.size(); ++i) std::memcpy(&words[i], first + i * stride, bytes);
  };
  if (groups.size() == 4) {
    gather(4);
  } else {
    gather(groups.size());
  }

  uint32_t extreme = 0;
  const auto decode_all = [&](const auto& decode) {
    for (int64_t group = 0; group < groups.size(); ++group) {
      const auto shift = static_cast<uint32_t>(8 * group);
      for (int64_t i = 0; i < panel_columns; ++i) {
        const uint32_t code = words[i] >> shift & 0xFF;
        extreme |= moderate(code) ? 0 : 1;
        scales[group * panel_columns + i] = decode(code);
      }
    }
  };
  decode_all([](uint32_t code) { return formats::float_of_bits(code << formats::kFloat32MantissaBits); });
  if (extreme != 0) decode_all(formats::E8M0::decode);
  return extreme == 0;
}

}  // namespace

bool read_row_scales(const GroupScales& source, int64_t row, Range groups, float* scales) {
  const Matrix& matrix = source.of_activations;
  const int64_t scale_row = source.scale_row(row);
  bool all_moderate = true;
  for (int64_t group = groups.begin; group < groups.end; ++group) {
    if (matrix.type() == DataType::e8m0) {
      const auto code = static_cast<uint8_t>(*matrix.at(scale_row, group));
      all_moderate &= moderate(code);
      *scales++ = formats::E8M0::decode(code);
    } else {
      *scales++ = float_at(matrix, scale_row, group);
    }
  }
  return all_moderate;
}

bool read_column_scales(const GroupScales& source, Range columns, Range groups, int64_t panel_columns, float* scales) {
  const Matrix& matrix = source.of_weights;
  bool all_moderate = true;
  if (matrix.type() == DataType::e8m0) {
    for (int64_t index = 0; 4 * index < groups.size(); ++index, scales += 4 * panel_columns) {
      all_moderate &= read_e8m0_columns(matrix, columns, groups.slice(index, 4), panel_columns, scales);
    }
  } else {
    // A panel lies within one block of columns.
    for (int64_t group = groups.begin; group < groups.end; ++group, scales += panel_columns) {
      std::fill_n(scales, panel_columns, float_at(matrix, columns.begin / source.columns_covered, group));
    }
  }
  return all_moderate;
}

}  // namespace qfuse::cpu
