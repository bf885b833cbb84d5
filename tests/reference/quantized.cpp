#include "reference/quantized.h"

#include <cmath>

namespace reference {
namespace {

Dims scales_shape(Dims shape, Granularity granularity) {
  if (granularity == Granularity::tensor) return {1};
  if (granularity == Granularity::row) return Dims(std::span(shape.begin(), shape.end() - 1));
  shape.back() = granularity == Granularity::mx ? 2 * parts_of(shape.back(), 64) : parts_of(shape.back(), 128);
  if (granularity == Granularity::block_128x128) shape[shape.size() - 2] = parts_of(shape[shape.size() - 2], 128);
  return shape;
}

}  // namespace

Quantized::Quantized(const Dims& shape, qfuse::Scheme scheme)
    : codes(scheme.type, shape),
      scales(scheme.granularity == Granularity::mx ? DataType::e8m0 : DataType::float32,
             scales_shape(shape, scheme.granularity), 1),
      granularity(scheme.granularity) {}

int64_t Quantized::group_of(int64_t row, int64_t column) const {
  if (granularity == Granularity::tensor) return 0;
  if (granularity == Granularity::row) return row;
  if (granularity == Granularity::block_128x128) {
    const int64_t batch_rows = codes.shape[codes.shape.size() - 2];
    row = row / batch_rows * parts_of(batch_rows, 128) + row % batch_rows / 128;
  }
  return row * scales.columns() + column / (granularity == Granularity::mx ? 32 : 128);
}

std::vector<double> Quantized::largest_in_groups(const std::vector<double>& values) const {
  std::vector<double> largest(scales.size());
  for (int64_t i = 0; i < codes.size(); ++i) {
    double& most = largest[group_of(i / codes.columns(), i % codes.columns())];
    most = std::isfinite(values[i]) ? std::max(most, std::abs(values[i])) : NAN;
  }
  return largest;
}

double Quantized::scale_for(double largest) const {
  const double most = largest_of(codes.type);
  if (std::isnan(largest)) return NAN;
  if (granularity != Granularity::mx) {
    const float nearest = static_cast<float>(largest) / static_cast<float>(most);
    return std::isinf(rounded(DataType::float32, nearest * most)) ? std::nextafter(nearest, 0.0F) : nearest;
  }
  return std::ldexp(1, largest == 0 ? -127 : std::max(std::ilogb(largest) - std::ilogb(most), -127));
}

Quantized quantize(const Array& values, qfuse::Scheme scheme) {
  Quantized result(values.shape, scheme);
  std::ranges::transform(result.largest_in_groups(values.values), result.scales.values.begin(),
                         [&](double largest) { return result.scale_for(largest); });
  for (int64_t i = 0; i < values.size(); ++i) {
    const auto scale = static_cast<float>(result.scale_at(i / values.columns(), i % values.columns()));
    result.codes.values[i] = scale > 0 ? rounded(scheme.type, values.cyclic(i) / scale) : 0;
  }
  return result;
}

Array dequantize(const Quantized& quantized, DataType type) {
  Array result(type, quantized.codes.shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    const auto scale = static_cast<float>(quantized.scale_at(i / result.columns(), i % result.columns()));
    result.values[i] = rounded(type, quantized.codes.cyclic(i) * scale);
  }
  return result;
}

}  // namespace reference
