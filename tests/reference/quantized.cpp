#include "reference/quantized.h"

#include <cmath>

namespace reference {
namespace {

int64_t depth_of(Granularity granularity) {
  if (granularity == Granularity::mx || granularity == Granularity::block_1x32) return 32;
  return granularity == Granularity::block_1x64 ? 64 : 128;
}

Dims scales_shape(Dims shape, Granularity granularity) {
  if (granularity == Granularity::tensor) return {1};
  if (granularity == Granularity::row) return Dims(std::span(shape.begin(), shape.end() - 1));
  shape.back() =
      granularity == Granularity::mx ? 2 * parts_of(shape.back(), 64) : parts_of(shape.back(), depth_of(granularity));
  if (granularity == Granularity::block_128x128) shape[shape.size() - 2] = parts_of(shape[shape.size() - 2], 128);
  return shape;
}

}  // namespace

Quantized::Quantized(const Dims& shape, qfuse::Scheme scheme)
    : codes(scheme.type, shape),
      scales(scheme.granularity == Granularity::mx ? DataType::e8m0
             : scheme.type == DataType::int4       ? DataType::bfloat16
                                                   : DataType::float32,
             scales_shape(shape, scheme.granularity), 1),
      granularity(scheme.granularity),
      ceil_scales(scheme.ceil_scales),
      rotated(scheme.rotated),
      top(scheme.type == DataType::hifloat8 ? 15 : largest_of(scheme.type)) {
  if (scheme.type == DataType::int4) zero_points.emplace(DataType::int8, scales.shape);
}

int64_t Quantized::group_of(int64_t row, int64_t column) const {
  if (granularity == Granularity::tensor) return 0;
  if (granularity == Granularity::row) return row;
  if (granularity == Granularity::block_128x128) {
    const int64_t batch_rows = codes.shape[codes.shape.size() - 2];
    row = row / batch_rows * parts_of(batch_rows, 128) + row % batch_rows / 128;
  }
  return row * scales.columns() + column / depth_of(granularity);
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
  const double most = top;
  if (std::isnan(largest)) return NAN;
  if (granularity != Granularity::mx) {
    const float nearest = static_cast<float>(largest) / static_cast<float>(most);
    return std::isinf(rounded(DataType::float32, nearest * most)) ? std::nextafter(nearest, 0.0F) : nearest;
  }
  if (largest == 0) return 0x1p-127;
  double scale = std::ldexp(1, std::max(std::ilogb(largest) - std::ilogb(most), -127));
  if (ceil_scales && largest > most * scale && 2 * most * scale < 0x1p128) scale *= 2;
  return scale;
}

Array rotate(Array values) {
  values.type = DataType::float32;
  for (int64_t row = 0; row < values.rows(); ++row) {
    for (int64_t first = 0; first + 32 <= values.columns(); first += 32) {
      std::array<float, 32> group{};
      for (int i = 0; i < 32; ++i)
        group.at(i) = static_cast<float>(values.at(row, first + i)) * static_cast<float>(1 / std::sqrt(32));
      for (int distance = 1; distance < 32; distance *= 2) {
        const std::array before = group;
        for (int i = 0; i < 32; ++i)
          group.at(i) =
              i / distance % 2 == 0 ? before.at(i) + before.at(i + distance) : before.at(i - distance) - before.at(i);
      }
      std::ranges::copy(group, &values.at(row, first));
    }
  }
  return values;
}

Quantized quantize(const Array& given, qfuse::Scheme scheme, std::optional<double> top) {
  const Array values = scheme.rotated ? rotate(given) : given;
  Quantized result(values.shape, scheme);
  result.top = top.value_or(result.top);
  std::ranges::transform(result.largest_in_groups(values.values), result.scales.values.begin(),
                         [&](double largest) { return result.scale_for(largest); });
  for (int64_t i = 0; i < values.size(); ++i) {
    const auto scale = static_cast<float>(result.scale_at(i / values.columns(), i % values.columns()));
    result.codes.values[i] = scale > 0 ? rounded(scheme.type, values.cyclic(i) / scale) : 0;
  }
  return result;
}

Array dequantize(const Quantized& quantized, DataType type) {
  Array result(DataType::float32, quantized.codes.shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t row = i / result.columns();
    const int64_t column = i % result.columns();
    const double steps = quantized.codes.values[i] - quantized.zero_point_at(row, column);
    result.values[i] = static_cast<float>(steps) * static_cast<float>(quantized.scale_at(row, column));
  }
  if (quantized.rotated) result = rotate(result);
  result.type = type;
  for (double& value : result.values) value = rounded(type, value);
  return result;
}

}  // namespace reference
