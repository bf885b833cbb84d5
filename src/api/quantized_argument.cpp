#include "api/quantized_argument.h"

#include "core/error.h"

namespace qfuse::api {
namespace {

const GranularityFacts& known(std::string_view name, Granularity granularity) {
  const GranularityFacts* const facts = facts_of(granularity);
  require(facts != nullptr, name, " has an unknown granularity");
  return *facts;
}

TypeSet scale_types(const GranularityFacts& facts, DataType codes, Use use) {
  if (facts.format.exponents() || use == Use::output) return facts.written_scale_type(codes);
  const bool may_be_exponents = facts.format.depth == kBlockSide && kFloat8Types.contains(codes);
  return may_be_exponents ? kLayerFloats | DataType::e8m0 : kLayerFloats;
}

// Unsigned zero points beside signed codes are an easy mistake, and the kernels count on the range.
void expect_int4_range(const Argument& zero_points) {
  const Matrix all = zero_points.matrix(zero_points.rank());
  std::array<std::byte, 1024> spare;
  for (int64_t part = 0; part * std::ssize(spare) < zero_points.elements(); ++part) {
    const Range run = Range{0, zero_points.elements()}.slice(part, spare.size());
    const std::span values(reinterpret_cast<const int8_t*>(all.read(0, run, spare.data())), run.size());
    int8_t least = 0;
    int8_t most = 0;
    for (const int8_t value : values) {
      least = std::min(least, value);
      most = std::max(most, value);
    }
    require(least >= -8 && most <= 7, zero_points.name(), " holds ", least < -8 ? least : most,
            ", but for int4 must hold -8 to 7; take 8 off unsigned zero points, and off their codes");
  }
}

// The union of one field over the pairings that apply.
template <typename Field>
auto of_pairings(const auto& applies, Field Pairing::*field) {
  Field all;
  for (const Pairing& pairing : kPairings) {
    if (applies(pairing)) all = all | pairing.*field;
  }
  return all;
}

}  // namespace

Dims scales_shape(std::string_view name, const Dims& shape, Scheme scheme) {
  const GranularityFacts& facts = known(name, scheme.granularity);
  if (!facts.code_types().contains(scheme.type)) {
    refuse(name, " has type ", scheme.type, ", but with granularity ", facts.name, " must have ",
           listed(facts.code_types()));
  }
  require(!scheme.ceil_scales || facts.format.exponents(), name, " has ceil_scales and granularity ", facts.name,
          ", but only mx has such scales");
  require(shape.size() >= facts.least_rank(), name, " has shape ", shape, ", but with granularity ", facts.name,
          " must have ", facts.least_rank(), " or more dimensions");
  require(bits_of(scheme.type) == 8 || shape.back() % 2 == 0, name, " has shape ", shape,
          ", but 4-bit codes need an even last size");
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t length = facts.codes_per_scale(axis, shape.size());
    if (length > 0) result.push_back(length == 1 ? shape[axis] : ceil_div(shape[axis], length));
  }
  return result;
}

Dims padded_scales_shape(const Dims& scales_shape, Granularity granularity) {
  const int64_t multiple = facts_of(granularity)->padded_to;
  return multiple == 1 ? scales_shape : with_last(scales_shape, round_up(scales_shape.back(), multiple));
}

GroupScales group_scales(const View& scales, const Dims& shape, Granularity granularity) {
  ScaleFormat format = facts_of(granularity)->format;
  if (!format.exponents()) format.type = scales.type;
  if (format.whole_tensor()) return {Matrix(broadcast(scales, 1), 1), format};
  const bool has_group_axis = scales.rank() == shape.size();
  return {Matrix(scales, has_group_axis ? 1 : 0), format, format.rows == 1 ? 1 : shape[shape.size() - 2]};
}

void expect_weight_scheme(Scheme weight) {
  const GranularitySet allowed = of_pairings([&](const Pairing& row) { return row.weight_types.contains(weight.type); },
                                             &Pairing::weight_granularities);
  if (allowed.contains(weight.granularity)) return;
  GranularitySet valid;
  for (const Granularity granularity : allowed) {
    if (facts_of(granularity)->code_types().contains(weight.type)) valid = valid | granularity;
  }
  refuse("weight has granularity ", weight.granularity, ", but must have ", listed(valid), " for ", weight.type);
}

void expect_partners(std::optional<Scheme> x, Scheme weight) {
  require((x && x->rotated) == weight.rotated, weight.rotated ? "weight" : "x", " is rotated and ",
          weight.rotated ? "x" : "weight", " is not, but both must be, or neither");
  const DataType type = x ? x->type : DataType::bfloat16;
  const TypeSet types = of_pairings([&](const Pairing& row) { return row.takes_weight(weight); }, &Pairing::x_types);
  const GranularitySet granularities =
      of_pairings([&](const Pairing& row) { return row.takes_weight(weight) && row.x_types.contains(type); },
                  &Pairing::x_granularities);
  if (x ? granularities.contains(x->granularity) : types.contains(type)) return;

  std::string allowed;
  for (const Pairing& row : kPairings) {
    if (!row.takes_weight(weight)) continue;
    std::vector<DataType> codes;
    for (const DataType each : row.x_types) {
      if (kCodeTypes.contains(each)) codes.push_back(each);
    }
    allowed +=
        cat(allowed.empty() ? "" : "; or ", listed(codes), " codes with granularity ", listed(row.x_granularities));
  }
  if (types.contains(DataType::bfloat16)) allowed += "; or plain bfloat16 values";
  const std::string got = !x                     ? "x is not quantized"
                          : types.contains(type) ? cat("x has granularity ", x->granularity, " and type ", type)
                                                 : cat("x.codes has type ", type);
  refuse(got, ", but beside a weight of type ", weight.type, " with granularity ", weight.granularity, " must be ",
         allowed);
}

QuantizedArgument::QuantizedArgument(Device device, const Quantized& quantized, const QuantizedNames& names, Use use)
    : name(names.whole),
      granularity(quantized.granularity),
      codes(device, quantized.codes, names.codes, kCodeTypes, "", use),
      scales(device, quantized.scales, names.scales, scale_types(known(names.whole, granularity), codes.type(), use),
             " for its granularity", use),
      zero_points(device, quantized.zero_points, names.zero_points, DataType::int8, "", use),
      ceil_scales(quantized.ceil_scales),
      rotated(quantized.rotated) {
  check_scales(names, use);
  if (use == Use::output || zero_points) check_zero_points(device, names, use);
}

void QuantizedArgument::check_zero_points(Device device, const QuantizedNames& names, Use use) const {
  if (use == Use::output) {
    const bool written = finds_zero_points(codes.type());
    require(
        static_cast<bool>(zero_points) == written, names.zero_points,
        written ? " is absent, but the quantizer writes them for " : " is given, but the quantizer writes none for ",
        codes.type());
    require(!written || facts_of(granularity)->format.grouped(), names.whole, " has granularity ", granularity,
            ", but to be quantized to int4 must have block_1x32, block_1x64 or block_1x128");
    zero_points.expect_apart_from(codes);
    zero_points.expect_apart_from(scales);
  }
  if (!zero_points) return;
  require(kIntegerCodeTypes.contains(codes.type()) && facts_of(granularity)->format.rows == 1, names.zero_points,
          " is given for ", codes.type(), " with granularity ", granularity,
          ", but goes only with int8 or int4 codes whose scales each lie within one row");
  zero_points.expect_shape({scales.shape()}, ", as the scales have");
  // Only the CPU takes zero points, and the other back ends say so.
  if (use == Use::input && codes.type() == DataType::int4 && device == Device{}) expect_int4_range(zero_points);
}

void QuantizedArgument::check_scales(const QuantizedNames& names, Use use) const {
  const ScaleFormat& format = facts_of(granularity)->format;
  const Dims wanted = scales_shape(names.whole, codes.shape(), scheme());
  if (use == Use::output) scales.expect_apart_from(codes);
  if (format.whole_tensor()) {
    require(scales.elements() == 1, names.scales, " has shape ", scales.shape(),
            ", but with granularity tensor must have one element");
    return;
  }
  if (scales.shape() == wanted) return;
  Dims other = padded_scales_shape(wanted, granularity);
  if (!format.grouped()) other.push_back(1);
  if (scales.shape() == other) return;
  scales.expect_shape({wanted, other}, cat(" for codes of shape ", codes.shape(), " with granularity ", granularity));
}

void QuantizedArgument::expect_tokens() const {
  require(!zero_points, codes.name(), " has type ", codes.type(),
          ", but that is for weights; their activations are int8 with granularity block_1x32");
  if (facts_of(granularity)->format.rows != 1) {
    GranularitySet by_row;
    for (const GranularityFacts& facts : kGranularities) {
      if (facts.format.rows == 1) by_row = by_row | facts.granularity;
    }
    refuse(name, " has granularity ", granularity, ", but must have ", listed(by_row));
  }
}

QuantizedMatrix QuantizedArgument::matrix() const {
  GroupScales groups = group_scales(scales.view(), codes.shape(), granularity);
  groups.format.zero_points = static_cast<bool>(zero_points);
  return {.codes = codes.matrix(1),
          .scales = groups,
          .padded = groups.format.grouped() && scales.shape().back() > groups.groups_of({0, codes.shape().back()}).end,
          .rotated = rotated,
          .ceil = ceil_scales,
          .top = finds_zero_points(codes.type()) ? 0 : formats::usual_top_of(codes.type())};
}

Matrix QuantizedArgument::zero_point_matrix() const {
  return zero_points.matrix(zero_points.rank() == codes.rank() ? 1 : 0);
}

void QuantizedArgument::expect_apart_from(const Argument& other) const {
  codes.expect_apart_from(other);
  scales.expect_apart_from(other);
  zero_points.expect_apart_from(other);
}

}  // namespace qfuse::api
