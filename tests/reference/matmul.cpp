#include "reference/matmul.h"

#include <cmath>

namespace reference {
namespace {

using Floats = std::vector<float>;

bool scales_follow_the_sum(const Quantized& operand) { return operand.granularity <= Granularity::row; }

// The codes less their zero points, times those scales that belong inside the sum.
Array factors_of(const Quantized& operand) {
  Array factors = operand.codes;
  const bool scaled = !scales_follow_the_sum(operand);
  for (int64_t row = 0; (scaled || operand.zero_points) && row < factors.rows(); ++row) {
    for (int64_t k = 0; k < factors.columns(); ++k)
      factors.at(row, k) =
          (factors.at(row, k) - operand.zero_point_at(row, k)) * (scaled ? operand.scale_at(row, k) : 1);
  }
  return factors;
}

float outer_scale(const Quantized& operand, int64_t row) {
  return scales_follow_the_sum(operand) ? static_cast<float>(operand.scale_at(row, 0)) : 1;
}

float as(DataType type, float value) { return static_cast<float>(rounded(type, value)); }

float int8_code(float value) { return as(DataType::int8, as(DataType::float16, value)); }

void pass_through_fp8(Floats& values, int64_t columns, DataType wire) {
  for (int64_t start = 0; start < std::ssize(values);) {
    const auto tile = std::span(values).subspan(start, std::min<int64_t>(128, columns - start % columns));
    float largest = 0;
    for (const float value : tile) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : NAN;
    float scale = largest / static_cast<float>(largest_of(wire));
    if (scale == 0) scale = 1;
    for (float& value : tile) value = as(wire, value / scale) * scale;
    start += std::ssize(tile);
  }
}

// What the other ranks add: values, or for the int8 exchange codes.
Floats contribution(const Partial& partial, const Exchange& exchange) {
  const bool fp8 = exchange.kind == qfuse::Exchange::fp8;
  const DataType type = fp8 ? DataType::float32 : exchange.output;
  Floats values(partial.values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = as(type, partial.values.cyclic(i));
    if (partial.addend) values[i] = as(type, values[i] + partial.addend->cyclic(i));
    if (exchange.kind == qfuse::Exchange::int8) values[i] = int8_code(values[i] / exchange.partial_steps.cyclic(i));
  }
  if (fp8) pass_through_fp8(values, partial.values.columns(), exchange.fp8);
  return values;
}

}  // namespace

Estimates product(const Layer& layer) {
  const Array x = factors_of(layer.x);
  const Array weight = factors_of(layer.weight);
  const bool integer = x.type == DataType::int8 && scales_follow_the_sum(layer.x);
  const bool in_groups = x.type == DataType::int8 && !integer;
  const int64_t depth = x.columns();
  Estimates result;
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t column = 0; column < weight.rows(); ++column) {
      const double bias = layer.bias ? layer.bias->values[column] : 0;
      const double* left = &x.values[row * depth];
      const double* right = &weight.values[column * depth];
      double sum = 0;
      double sizes = std::abs(bias);
      // Groups of integers are summed exactly, and then added in fp32 one after the other.
      const int64_t length = in_groups ? 32 : depth;
      for (int64_t first = 0; first < depth; first += length) {
        double part = 0;
        for (int64_t k = first; k < std::min(first + length, depth); ++k) {
          part += left[k] * right[k];
          if (!in_groups) sizes += std::abs(left[k] * right[k]);
        }
        if (in_groups) sizes += std::abs(part);
        sum = in_groups ? static_cast<float>(sum + part) : part;
      }
      sum += bias;
      if (integer) sum = rounded(DataType::int32, sum);
      const float column_scale = outer_scale(layer.weight, column);
      const float row_scale = outer_scale(layer.x, row);
      result.values.push_back(static_cast<float>(sum) * column_scale * row_scale);
      // Any order of k additions, or one for each group on either side, and up to eight other roundings here and in the
      // kernel.
      const int64_t additions = in_groups ? 2 * parts_of(depth, 32) : depth;
      const double roundings = integer ? 0 : static_cast<double>(additions + 8);
      result.bounds.push_back(roundings * kRoundingError * sizes * std::abs(column_scale * row_scale));
    }
  }
  return result;
}

Array all_reduce(const std::vector<Partial>& ranks, const Exchange& exchange) {
  Array result(exchange.output, ranks[0].values.shape);
  Floats sums(result.size());
  for (const Partial& rank : ranks)
    std::ranges::transform(sums, contribution(rank, exchange), sums.begin(), std::plus());
  if (exchange.kind == qfuse::Exchange::fp8) pass_through_fp8(sums, result.columns(), exchange.fp8);
  for (int64_t i = 0; i < result.size(); ++i) {
    if (exchange.kind == qfuse::Exchange::int8) {
      const float step = exchange.sum_steps.cyclic(i);
      sums[i] = int8_code(sums[i] * (exchange.partial_steps.cyclic(i) / step)) * step;
    }
    result.values[i] = rounded(exchange.output, sums[i]);
  }
  return result;
}

Array matmul_all_reduce(const std::vector<Layer>& ranks, const Exchange& exchange) {
  std::vector<Partial> partials;
  for (const Layer& layer : ranks) {
    Dims shape = layer.x.codes.shape;
    shape.back() = layer.weight.codes.rows();
    partials.push_back({Array(DataType::float32, shape), layer.addend});
    partials.back().values.values = product(layer).values;
  }
  return all_reduce(partials, exchange);
}

}  // namespace reference
