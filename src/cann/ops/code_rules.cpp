#include "cann/ops/code_rules.h"

#include "cann/data_types.h"

namespace qfuse::cann {

DataType type_named_by(std::string_view name, int64_t code, TypeSet allowed) {
  std::vector<std::string> choices;
  for (const DataType type : allowed) {
    if (code == code_of(type)) return type;
    choices.push_back(cat(static_cast<int>(code_of(type)), " (", name_of(type), ")"));
  }
  refuse(name, " is ", code, ", but must be ", listed(choices));
}

Argument checked_codes(const Given& given, std::string_view name, std::optional<int64_t> dst_type) {
  const aclDataType type = given.tensor(name).layout->type;
  if (type == ACL_INT4 || type == ACL_INT32) unsupported(name, " has type ", name_of(type));
  const Argument codes =
      dst_type ? given(name, type_named_by("dstType", *dst_type, kByteCodes), kAsAsked) : given(name, kByteCodes);
  expect_on_chip(codes);
  return codes;
}

DynamicScales symmetric_scales(DataType codes) { return {.top = formats::largest_of(codes)}; }

RowOutput check_mx_output(const Given& given, const Argument& x, const MxOptions& options) {
  using enum DataType;
  if (options.dst_type == ACL_FLOAT4_E1M2) unsupported("dstType is 41, FLOAT4_E1M2");
  const DataType type = type_named_by("dstType", options.dst_type, kMxTypes);
  const bool fp4 = type == e2m1;
  const std::string_view reason = fp4 ? " for FP4" : " for FP8";
  require(options.scale_alg == 0 || (options.scale_alg == 1 && !fp4), "scaleAlg is ", options.scale_alg,
          ", but must be ", fp4 ? "0" : "0 or 1", reason);
  constexpr std::array kRoundings{CodeRounding::nearest, CodeRounding::floor, CodeRounding::away};
  const size_t rounding = fp4 ? choice_of("roundMode", options.round_mode, {"rint", "floor", "round"}, reason)
                              : choice_of("roundMode", options.round_mode, {"rint"}, reason);

  x.expect_rank(1, kMaxRank - 1);
  const Argument codes = given("yOut", type, kAsAsked);
  require(!fp4 || x.shape().back() % 2 == 0, x.name(), " has shape ", x.shape(),
          ", but for FP4 its last size must be even");
  codes.expect_shape({x.shape()}, ", as the input has");
  require(!fp4 || codes.elements() == 0 || is_contiguous(codes.view()), "yOut has strides ", codes.view().strides,
          ", but for FP4 must be contiguous");
  const Argument scales = given("mxscaleOut", e8m0);
  Dims shape = with_last(x.shape(), ceil_div(x.shape().back(), 2 * kMxDepth));
  shape.push_back(2);
  scales.expect_shape({shape}, ", a pair for each 64 elements of a row");

  DynamicScales dynamic = symmetric_scales(type);
  dynamic.rule = options.scale_alg == 0 ? ScaleRule::mx_floor : ScaleRule::mx_ceil;
  dynamic.scales = {scales.matrix(2), kMxScales};
  return {.values = codes.matrix(1), .dynamic = dynamic, .rounding = kRoundings.at(rounding)};
}

}  // namespace qfuse::cann
