#include "reference/norm.h"

#include <cmath>

namespace reference {

Array sum(const NormInputs& inputs, DataType type) {
  Array result(type, inputs.x.shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    float value = inputs.x.cyclic(i);
    if (inputs.bias) value += inputs.bias->cyclic(i);
    if (inputs.residual) value += inputs.residual->cyclic(i);
    result.values[i] = rounded(type, value);
  }
  return result;
}

Estimates normalize(const NormInputs& inputs) {
  // Two sums of many terms, a root, and the few steps that make y from them.
  constexpr double kRoundings = 32;
  const Array x = sum(inputs, DataType::float32);
  const int64_t width = inputs.gamma.size();
  const auto count = static_cast<double>(width);
  Estimates y;
  for (int64_t start = 0; start < x.size(); start += width) {
    const auto row = std::span(x.values).subspan(start, width);
    const double mean = inputs.rms ? 0 : std::accumulate(row.begin(), row.end(), 0.0) / count;
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / count;
    for (int64_t i = 0; i < width; ++i) {
      const double normal = (row[i] - mean) / std::sqrt(variance + static_cast<float>(inputs.epsilon));
      const double gamma = inputs.gamma.values[i];
      const double beta = inputs.beta ? inputs.beta->values[i] : 0;
      y.values.push_back(normal * gamma + beta);
      y.bounds.push_back(kRoundings * kRoundingError * ((std::abs(normal) + 1) * std::abs(gamma) + std::abs(beta)));
    }
  }
  return y;
}

Estimates rescale(Estimates y, const Array& scales, const std::optional<Array>& zero_points, bool divide) {
  for (int64_t i = 0; i < std::ssize(y.values); ++i) {
    const double factor = divide ? 1.0 / scales.cyclic(i) : scales.cyclic(i);
    y.values[i] = y.values[i] * factor + (zero_points ? zero_points->cyclic(i) : 0);
    y.bounds[i] = y.bounds[i] * std::abs(factor) + kRoundingError * std::abs(y.values[i]);
  }
  return y;
}

}  // namespace reference
