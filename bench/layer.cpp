#include "layer.h"

#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

int64_t bytes_in(const qfuse::View& view) {
  const int64_t count = std::accumulate(view.shape.begin(), view.shape.end(), int64_t{1}, std::multiplies<>());
  return view.type == qfuse::DataType::e2m1 ? count / 2 : view.type == qfuse::DataType::float32 ? 4 * count : count;
}

}  // namespace

std::vector<float> random_values(int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    const auto parts = std::bit_cast<std::array<int16_t, 4>>(random());
    value = static_cast<float>(parts[0] + parts[1] + parts[2] + parts[3]) / 37837;  // a variance of 1
  }
  return values;
}

Memory in_bf16(const std::vector<float>& values) {
  Memory result(2 * std::ssize(values));
  std::ranges::transform(values, result.as<uint16_t>(), to_bf16);
  return result;
}

std::string Shape::name() const {
  return std::string("(") + std::to_string(m) + ", " + std::to_string(k) + ", " + std::to_string(n) + ")";
}

Operand::Operand(qfuse::Context& context, int64_t rows, int64_t columns, qfuse::Scheme scheme, uint64_t seed)
    : layout(qfuse::allocate(context, {rows, columns}, scheme)),
      scales_offset((bytes_in(layout.codes) + 63) / 64 * 64),
      memory(scales_offset + bytes_in(layout.scales)),
      values(random_values(rows * columns, seed)) {
  const qfuse::View floats(values.data(), qfuse::DataType::float32, {rows, columns});
  qfuse::quantize(context, floats, in(memory));
  qfuse::dequantize(context, in(memory), floats);
}

qfuse::Quantized Operand::in(const Memory& copy) const {
  qfuse::Quantized result{layout.codes, layout.scales, layout.granularity};
  result.codes.data = copy.data();
  result.scales.data = copy.data() + scales_offset;
  return result;
}

Layer::Layer(qfuse::Context& context, Shape size, qfuse::Scheme weight_scheme, qfuse::Scheme x_scheme)
    : shape(size),
      x(context, size.m, size.k, x_scheme, 1),
      weight(context, size.n, size.k, weight_scheme, 2),
      output(2 * size.m * size.n) {
  for (int64_t copy = shape.copies_of(weight.memory.bytes()); copy > 0; --copy)
    weight_copies.push_back(weight.memory.copy());
}

void Layer::check(const std::string& who, const std::function<void(int64_t)>& work, double factor,
                  double tolerance) const {
  std::memset(output.data(), 0xFF, output.bytes());
  work(1);
  std::mt19937_64 random(3);
  for (int sample = 0; sample < 256; ++sample) {
    const auto index = sample == 0 ? shape.m * shape.n - 1 : static_cast<int64_t>(random() % (shape.m * shape.n));
    const float* const row = &x.values[index / shape.n * shape.k];
    const double wanted =
        factor * std::inner_product(row, row + shape.k, &weight.values[index % shape.n * shape.k], 0.0);
    const double found = from_bf16(output.as<uint16_t>()[index]);
    if (std::abs(found - wanted) <= tolerance * factor * std::sqrt(shape.k)) continue;
    throw std::runtime_error(who + " at " + shape.name() + " gave " + std::to_string(found) + " for " +
                             std::to_string(wanted));
  }
}

}  // namespace bench
