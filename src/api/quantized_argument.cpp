#include "api/quantized_argument.h"

#include "core/error.h"

namespace qfuse {

void append(std::string& text, Granularity granularity) {
  constexpr std::array kNames{"tensor", "row", "block_1x128", "block_128x128", "mx"};
  text += granularity <= Granularity::mx ? kNames.at(static_cast<size_t>(granularity)) : "an unknown granularity";
}

namespace api {
namespace {

using enum DataType;

constexpr Types kCodeTypes{int8, e4m3, e5m2, hifloat8, e2m1};
constexpr Types kMxScaleTypes{e8m0};
constexpr Types kWrittenScaleTypes{float32};

Types scale_types(Granularity granularity, Use use) {
  return granularity == Granularity::mx ? kMxScaleTypes : use == Use::output ? kWrittenScaleTypes : kLayerFloats;
}

}  // namespace

Dims scales_shape(std::string_view name, const Dims& shape, Scheme scheme) {
  const auto [type, granularity] = scheme;
  const bool mx = granularity == Granularity::mx;
  require(granularity <= Granularity::mx, name, " has an unknown granularity");
  require(type == e4m3 || type == e5m2 || (mx ? type == e2m1 : type == int8 || type == hifloat8), name, " has type ",
          type, ", but with granularity ", granularity, " must have ",
          mx ? "e4m3, e5m2 or e2m1" : "int8, e4m3, e5m2 or hifloat8");
  const int least_rank = granularity == Granularity::block_128x128 ? 2 : 1;
  require(shape.size() >= least_rank, name, " has shape ", shape, ", but with granularity ", granularity, " must have ",
          least_rank, " or more dimensions");
  require(type != e2m1 || shape.back() % 2 == 0, name, " has shape ", shape, ", but FP4 needs an even last size");
  if (granularity == Granularity::tensor) return {};
  if (granularity == Granularity::row) return without_last(shape);
  Dims result = with_last(shape, ceil_div(shape.back(), mx ? kMxDepth : kBlockSide));
  if (granularity == Granularity::block_128x128)
    result[shape.size() - 2] = ceil_div(shape[shape.size() - 2], kBlockSide);
  return result;
}

GroupScales group_scales(const View& scales, const Dims& shape, Granularity granularity) {
  switch (granularity) {
    case Granularity::tensor: return {Matrix(broadcast(scales, 1), 1), 0, kAllRows};
    case Granularity::row: return {Matrix(scales, scales.rank() == shape.size() ? 1 : 0)};
    case Granularity::block_1x128: return {Matrix(scales, 1), kBlockSide};
    case Granularity::block_128x128: return {Matrix(scales, 1), kBlockSide, kBlockSide, shape[shape.size() - 2]};
    default: return {Matrix(scales, 1), kMxDepth};
  }
}

QuantizedArgument::QuantizedArgument(Device device, const Quantized& quantized, const QuantizedNames& names, Use use)
    : granularity(quantized.granularity),
      codes(device, quantized.codes, names.codes, kCodeTypes, "", use),
      scales(device, quantized.scales, names.scales, scale_types(granularity, use), " for its granularity", use) {
  const Dims wanted = scales_shape(names.whole, codes.shape(), {codes.type(), granularity});
  if (use == Use::output) scales.expect_apart_from(codes);
  if (granularity == Granularity::tensor) {
    require(scales.elements() == 1, names.scales, " has shape ", scales.shape(),
            ", but with granularity tensor must have one element");
    return;
  }
  Dims other = wanted;
  if (granularity == Granularity::row) other.push_back(1);
  if (granularity == Granularity::mx) other.back() = round_up(wanted.back(), 2);
  if (scales.shape() == wanted || scales.shape() == other) return;
  scales.expect_shape({wanted, other}, cat(" for codes of shape ", codes.shape(), " with granularity ", granularity));
}

QuantizedMatrix QuantizedArgument::matrix() const {
  return {codes.matrix(1), group_scales(scales.view(), codes.shape(), granularity),
          granularity == Granularity::mx && scales.shape().back() > ceil_div(codes.shape().back(), kMxDepth)};
}

void QuantizedArgument::expect_apart_from(const Argument& other) const {
  codes.expect_apart_from(other);
  scales.expect_apart_from(other);
}

}  // namespace api
}  // namespace qfuse
