#include "api/product_rules.h"

#include "core/error.h"

namespace qfuse::api {
namespace {

Argument plain_values(Device device, const View& x, const CheckedWeight& weight) {
  expect_partners(std::nullopt, weight.scheme);
  return {device, x, "x", {DataType::bfloat16}, ", or be quantized"};
}

}  // namespace

ProductRules::ProductRules(Device device, const Quantized& x, const CheckedWeight& weight, ProductProblem& product)
    : weight_(weight), elements_(device, std::nullopt, "x", {}), scales_(elements_) {
  const QuantizedArgument given(device, x, {"x", "x.codes", "x.scales", "x.zero_points"});
  expect_partners(given.scheme(), weight.scheme);
  require(!given.zero_points, "x has zero points, but only a weight may");
  elements_ = given.codes;
  scales_ = given.scales;
  take_elements(product);
  product.set_activations(elements_.matrix(1), group_scales(x.scales, x.codes.shape, x.granularity));
  if (!product.integer()) return;
  constexpr std::string_view kWayOut = "; quantize x to int8 with granularity block_1x32";
  require(!weight.has_zero_points, "x has granularity ", x.granularity, ", but the weight has zero points", kWayOut);
  require(product.k <= kMaxIntegerDepth, "x and the weight have k = ", product.k,
          ", but for their sums to fit int32 it may be at most ", kMaxIntegerDepth, kWayOut);
}

ProductRules::ProductRules(Device device, const View& x, const CheckedWeight& weight, ProductProblem& product)
    : weight_(weight), elements_(plain_values(device, x, weight)), scales_(device, std::nullopt, "x", {}) {
  take_elements(product);
  product.activations = elements_.matrix(1);
}

void ProductRules::take_elements(ProductProblem& product) const {
  weight_.describe(product);
  elements_.expect_rank(1, kMaxRank);
  require(elements_.shape().back() == product.k, elements_.name(), " has shape ", elements_.shape(),
          ", but beside a weight of shape ", weight_.shape, " its last size must be ", product.k);
  product.m = elements_.elements() / product.k;
}

void ProductRules::expect_apart_from_operands(const Argument& output) const {
  output.expect_apart_from(elements_);
  output.expect_apart_from(scales_);
  if (!weight_.given) return;
  output.expect_apart_from(weight_.given->codes);
  output.expect_apart_from(weight_.given->scales);
  output.expect_apart_from(weight_.given->zero_points);
}

const ActivationFacts& checked_activation(Activation activation) {
  const auto* const found = std::ranges::find(kActivations, activation, &ActivationFacts::activation);
  require(found != kActivations.end(), "activation is ", static_cast<int>(activation), ", but must be from ",
          kActivations.front().name, " to ", kActivations.back().name);
  return *found;
}

}  // namespace qfuse::api
