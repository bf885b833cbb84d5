#include <cstring>
#include <numeric>
#include <stdexcept>

#include "reference/array.h"
#include "support/gpu/host_work.h"

namespace support {
namespace {

using enum qfuse::DataType;
using qfuse::cuda::Gemm;
using qfuse::cuda::Lines;
using reference::parts_of;

void expect(bool holds, const std::string& rule) {
  if (!holds) throw std::logic_error("cuBLASLt needs " + rule);
}

bool aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

void check_rules(const Gemm& gemm, int capability) {
  const qfuse::DataType a = gemm.weights.type;
  const qfuse::DataType b = gemm.activations.type;
  const bool fp8 = (a == e4m3 && (b == e4m3 || b == e5m2)) || (a == e5m2 && b == e4m3);
  expect(fp8 ? capability >= 89 : a == b && (a == int8 || a == bfloat16), "other types on this GPU");
  for (const Lines& lines : {gemm.weights, gemm.activations}) {
    expect(lines.rows > 0 && lines.rows <= INT32_MAX && lines.pitch >= gemm.depth, "a true matrix");
    expect(lines.pitch * reference::bit_count(lines.type) / 8 <= INT32_MAX, "columns under 2 GiB apart");
    expect(aligned(lines.data) && lines.pitch * reference::bit_count(lines.type) % 128 == 0, "aligned columns");
  }
  expect(a != int8 || gemm.activations.rows <= 65536, "at most 65,536 columns of B in int8");
  expect(gemm.depth > 0 && gemm.depth % 16 == 0, "k in multiples of 16");
  const qfuse::DataType d = gemm.totals_type;
  expect(a == int8 ? d == int32 : d == float32 || (fp8 && (d == float16 || d == bfloat16)), "another type of result");
  expect(aligned(gemm.totals) && gemm.totals_pitch >= gemm.weights.rows &&
             gemm.totals_pitch * reference::bit_count(d) % 128 == 0 &&
             gemm.weights.rows * reference::bit_count(d) % 128 == 0,
         "aligned columns of the result");
  if (gemm.scales == Gemm::Scales::none) return;
  expect(fp8 && capability == 90, "FP8 and Hopper for vectors or blocks of scales");
  expect(aligned(gemm.weight_scales) && aligned(gemm.activation_scales), "aligned scales");
  expect(gemm.scales == Gemm::Scales::rows || gemm.activations.rows % 8 == 0,
         "the columns of B in multiples of 8 for block scales");
}

std::vector<double> values_of(const Lines& lines, int64_t depth) {
  const int size = reference::bit_count(lines.type) / 8;
  std::vector<double> values(lines.rows * depth);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    uint64_t code = 0;
    std::memcpy(&code, lines.data + (i / depth * lines.pitch + i % depth) * size, size);
    values[i] = reference::value_of(lines.type, code);
  }
  return values;
}

double block_scale(const Gemm& gemm, int64_t row, int64_t column, int64_t block) {
  const auto* const of_rows = reinterpret_cast<const float*>(gemm.activation_scales);
  const auto* const of_columns = reinterpret_cast<const float*>(gemm.weight_scales);
  if (gemm.scales == Gemm::Scales::none) return 1;
  if (gemm.scales == Gemm::Scales::rows) return double{of_rows[row]} * of_columns[column];
  const int64_t padded_blocks = 4 * parts_of(parts_of(gemm.depth, 128), 4);
  return double{of_rows[block * gemm.activations.rows + row]} * of_columns[column / 128 * padded_blocks + block];
}

}  // namespace

void multiply_on_host(const Gemm& gemm, int capability) {
  check_rules(gemm, capability);
  const int64_t depth = gemm.depth;
  const std::vector<double> activations = values_of(gemm.activations, depth);
  const std::vector<double> weights = values_of(gemm.weights, depth);
  for (int64_t i = 0; i < gemm.activations.rows * gemm.weights.rows; ++i) {
    const int64_t row = i / gemm.weights.rows;
    const int64_t column = i % gemm.weights.rows;
    double total = 0;
    for (int64_t first = 0; first < depth; first += 128) {
      const double* const x = &activations[row * depth + first];
      total += std::inner_product(x, x + std::min<int64_t>(128, depth - first), &weights[column * depth + first], 0.0) *
               block_scale(gemm, row, column, first / 128);
    }
    const int size = reference::bit_count(gemm.totals_type) / 8;
    const uint64_t code = reference::code_of(gemm.totals_type, total);
    std::memcpy(gemm.totals + (row * gemm.totals_pitch + column) * size, &code, size);
  }
}

}  // namespace support
