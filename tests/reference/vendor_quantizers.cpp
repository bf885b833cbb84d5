#include "reference/vendor_quantizers.h"

namespace reference {
namespace {

double mx_scale(float size, float top, bool ceil) {
  if (!std::isfinite(size)) return NAN;
  if (size == 0) return 0x1p-127;
  const double exponent =
      ceil ? std::ceil(std::log2(static_cast<double>(size / top))) : std::ilogb(size) - std::ilogb(top);
  return std::exp2(std::max(exponent, -127.0));
}

}  // namespace

double code_value(DataType type, float value, std::string_view mode) {
  if (std::isinf(value)) return rounded(type, std::copysign(1e30, value));
  if (mode == "rint" || std::isnan(value)) return rounded(type, value);
  double below = type == DataType::int8 ? -128 : -largest_of(type);
  double above = largest_of(type);
  for (uint64_t code = 0; code >> bit_count(type) == 0; ++code) {
    const double candidate = value_of(type, code);
    if (candidate <= value) below = std::max(below, candidate);
    if (candidate >= value) above = std::min(above, candidate);
  }
  if (mode == "floor") return below;
  if (mode == "ceil") return above;
  if (mode == "trunc") return value < 0 ? above : below;
  const double lean = (value - below) - (above - value);
  return lean > 0 || (lean == 0 && value > 0) ? above : below;
}

Array quantize_with(const Array& x, const Array& scales, const std::optional<Array>& offsets, const IndexMap& which,
                    DataType type, bool divide, std::string_view mode) {
  Array codes(type, x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    float value = divide ? x.cyclic(i) / scales.cyclic(which(i)) : x.cyclic(i) * scales.cyclic(which(i));
    if (offsets) value += offsets->cyclic(which(i));
    codes.values[i] = code_value(type, value, mode);
  }
  return codes;
}

Array smoothed(Array x, const Array& factors, const IndexMap& which) {
  x.type = DataType::float32;
  for (int64_t i = 0; i < x.size(); ++i) x.values[i] = x.cyclic(i) * factors.cyclic(which(i));
  return x;
}

FoundScales quantize_dynamically(const Array& x, const DynamicQuantizer& how) {
  std::vector<float> lows(how.scale_count, INFINITY);
  std::vector<float> highs(how.scale_count, -INFINITY);
  std::vector<float> sizes(how.scale_count, 0);
  for (int64_t i = 0; i < x.size(); ++i) {
    const float value = x.cyclic(i);
    const int64_t group = how.group_of(i);
    lows[group] = std::min(lows[group], value);
    highs[group] = std::isnan(value) ? value : std::max(highs[group], value);
    sizes[group] = std::isnan(value) ? value : std::max(sizes[group], std::abs(value));
  }
  FoundScales found{Array(how.type, x.shape), {}, std::vector<double>(how.scale_count)};
  for (int64_t group = 0; group < how.scale_count; ++group) {
    if (how.formula == Formula::range) {
      const float scale = (highs[group] - lows[group]) * (1 / (how.type == DataType::int8 ? 255 : 2 * how.top));
      found.scales.push_back(scale);
      found.offsets[group] = how.top - highs[group] / scale;
    } else if (how.formula == Formula::times_reciprocal) {
      found.scales.push_back(sizes[group] * (1 / how.top));
    } else if (how.formula == Formula::quotient) {
      found.scales.push_back(std::min(sizes[group] / how.top, how.most_scale));
    } else {
      found.scales.push_back(mx_scale(sizes[group], how.top, how.formula == Formula::mx_ceil));
    }
  }
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t group = how.group_of(i);
    const float value =
        static_cast<float>(x.values[i] / found.scales[group]) + static_cast<float>(found.offsets[group]);
    found.codes.values[i] = std::isnan(value) ? 0 : code_value(how.type, value, how.mode);
  }
  return found;
}

}  // namespace reference
