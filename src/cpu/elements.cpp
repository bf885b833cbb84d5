#include "cpu/elements.h"

#include <cstring>

#include "core/error.h"
#include "formats/bfloat16.h"
#include "formats/e8m0.h"
#include "formats/float16.h"
#include "formats/packed_scale.h"

namespace qfuse::cpu {
namespace {

template <typename Stored>
Stored stored_at(const std::byte* place) {
  Stored value{};
  std::memcpy(&value, place, sizeof value);
  return value;
}

// Calls `body(columns, spare)` for parts that a strided tensor's copy fits in.
template <typename Body>
void in_parts(const Matrix& matrix, Range columns, const Body& body) {
  constexpr int64_t kLength = 1024;
  std::array<std::byte, bytes_of(DataType::float32, kLength)> spare;
  if (matrix.dense_rows()) return body(columns, spare.data());
  for (int64_t part = 0; part * kLength < columns.size(); ++part) body(columns.slice(part, kLength), spare.data());
}

}  // namespace

float read_float(const Matrix& matrix, int64_t row, int64_t column) {
  const std::byte* const place = matrix.at(row, column);
  switch (matrix.type()) {
    case DataType::float32: return stored_at<float>(place);
    case DataType::float16: return formats::Float16::decode(stored_at<uint16_t>(place));
    case DataType::bfloat16: return formats::BFloat16::decode(stored_at<uint16_t>(place));
    case DataType::e8m0: return formats::E8M0::decode(stored_at<uint8_t>(place));
    case DataType::int8: return stored_at<int8_t>(place);
    case DataType::uint8: return stored_at<uint8_t>(place);
    case DataType::int32: return static_cast<float>(stored_at<int32_t>(place));
    case DataType::int64:
    case DataType::uint64: return formats::PackedScale::decode(stored_at<uint64_t>(place));
    default: refuse("a scale has type ", matrix.type(), ", which is no type for scales");
  }
}

void read_floats(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, float* values) {
  if (!is_layer_float(matrix.type())) {
    for (int64_t column = columns.begin; column < columns.end; ++column) *values++ = read_float(matrix, row, column);
    return;
  }
  in_parts(matrix, columns, [&](Range part, std::byte* spare) {
    kernels.to_floats[matrix.type()](matrix.read(row, part, spare), part.size(), values + (part.begin - columns.begin));
  });
}

void write_floats(const Kernels& kernels, const Matrix& matrix, int64_t row, Range columns, const float* values) {
  in_parts(matrix, columns, [&](Range part, std::byte* spare) {
    matrix.write(row, part, spare, [&](std::byte* elements) {
      kernels.from_floats[matrix.type()](values + (part.begin - columns.begin), part.size(), elements);
    });
  });
}

}  // namespace qfuse::cpu
