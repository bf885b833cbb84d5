#include "cpu/matmul/local_matmul.h"

#include <cstring>
#include <vector>

#include "cpu/elements.h"
#include "cpu/matmul/product.h"
#include "formats/packed_scale.h"

namespace qfuse::cpu {
namespace {

// Takes the place of a kernel's rescale.
void keep_integers(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                   const float* /*column_scales*/, float /*row_scale*/) {
  for (int64_t i = 0; i < count; ++i) totals[i] += row_offset + bias[i];
}

// What each column gains after its scales, as floats; nothing if there is no such term.
std::vector<float> column_terms(const Kernels& kernels, const LocalMatmulProblem& problem) {
  using formats::PackedScale;
  const int64_t n = problem.product.n;
  if (problem.output.type() != DataType::int8) {
    std::vector<float> bias(problem.bias ? n : 0);
    if (problem.bias) read_floats(kernels, problem.bias, 0, {0, n}, bias.data());
    return bias;
  }
  std::vector<float> offsets(n);
  for (int64_t column = 0; column < n; ++column) {
    uint64_t word = 0;
    std::memcpy(&word, problem.product.column_scales.at(0, column), sizeof word);
    if (problem.offsets) word = PackedScale::encode(0, read_float(problem.offsets, 0, column), {});
    offsets[column] = static_cast<float>(PackedScale::offset_of(word));
  }
  return offsets;
}

}  // namespace

void multiply_locally(Context& context, const LocalMatmulProblem& problem) {
  const ProductProblem& product = problem.product;
  const Matrix& output = problem.output;
  const RowKernels& kernels = context.kernels().rows;
  MatmulKernel kernel = kernel_for(context.kernels(), product);
  if (output.type() == DataType::int32) kernel.rescale = keep_integers;
  const std::vector<float> terms = column_terms(context.kernels(), problem);

  const auto finish = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
    // The rows of a tile are short runs far apart, which the hardware does not fetch ahead.
    constexpr int64_t kFetchedRowsAhead = 8;
    const int64_t bytes = bytes_of(output.type(), columns.size());
    if (output.dense_rows() && row + kFetchedRowsAhead < product.m) {
      const std::byte* const later = output.at(row + kFetchedRowsAhead, columns.begin);
      for (int64_t byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(later + byte, 1);
    }
    const float* const term = terms.empty() ? nullptr : &terms[columns.begin];
    auto& spare = worker.sink_scratch<ScratchArray<std::byte, kMaxNc * kWordBytes>>();
    output.write(row, columns, spare.data(), [&](std::byte* dense) {
      if (output.type() == DataType::int8) return kernels.requantize(values, term, columns.size(), dense);
      if (is_layer_float(output.type())) return kernels.store[output.type()](values, term, columns.size(), dense, {});
      std::memcpy(dense, values, bytes);
    });
  };
  Product(context, product, kernel).compute({0, product.m}, {0, product.n}, finish, [] {});
}

}  // namespace qfuse::cpu
