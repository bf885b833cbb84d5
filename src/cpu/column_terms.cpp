#include "cpu/column_terms.h"

#include <cstring>

#include "formats/bfloat16.h"
#include "formats/packed_scale.h"

namespace qfuse::cpu {
namespace {

template <typename Format, typename Stored>
void decode_all(const std::byte* stored, int64_t count, float* scales) {
  for (int64_t i = 0; i < count; ++i) {
    Stored code{};
    std::memcpy(&code, stored + i * sizeof code, sizeof code);
    scales[i] = Format::decode(code);
  }
}

}  // namespace

void read_column_terms(const ProductProblem& problem, Range columns, uint32_t* bias, float* scales, std::byte* spare) {
  const int64_t count = columns.size();
  if (problem.bias) {
    std::memcpy(bias, problem.bias.read(0, columns, spare), count * sizeof *bias);
  } else {
    std::fill_n(bias, count, 0);
  }

  const std::byte* const stored = problem.column_scales.read(0, columns, spare);
  if (stored == nullptr) {
    std::fill_n(scales, count, 1.0F);
  } else if (problem.column_scales.type() == DataType::float32) {
    std::memcpy(scales, stored, count * sizeof *scales);
  } else if (problem.column_scales.type() == DataType::bfloat16) {
    decode_all<formats::BFloat16, uint16_t>(stored, count, scales);
  } else {
    decode_all<formats::PackedScale, uint64_t>(stored, count, scales);
  }
}

}  // namespace qfuse::cpu
