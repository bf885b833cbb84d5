#include "qfuse/linear.h"

#include "api/call.h"
#include "api/exchange_rules.h"
#include "api/weights.h"
#include "core/error.h"

namespace qfuse {
namespace {

using api::Argument;
using api::CheckedWeight;
using enum DataType;

// Checks a call, one part after the other.
class LinearRules {
 public:
  LinearRules(Device device, const CheckedWeight& weight, const View& output)
      : device_(device), weight_(weight), output_(device, output, "output", kLayerFloats, "", api::Use::output) {
    weight.describe(problem_.product);
    if (!weight.given) return;
    output_.expect_apart_from(weight.given->codes);
    output_.expect_apart_from(weight.given->scales);
    output_.expect_apart_from(weight.given->zero_points);
  }

  void take(const Quantized& x) {
    const api::QuantizedArgument given(device_, x, {"x", "x.codes", "x.scales", "x.zero_points"});
    api::expect_partners(given.scheme(), weight_.scheme);
    require(!given.zero_points, "x has zero points, but only a weight may");
    take_elements(given.codes);
    output_.expect_apart_from(given.scales);
    const GroupScales scales = api::group_scales(x.scales, x.codes.shape, x.granularity);
    if (!scales.format.grouped()) {
      problem_.product.row_scales = scales.values;
    } else {
      problem_.product.activation_groups = scales;
    }
    if (!problem_.product.integer()) return;
    constexpr std::string_view kWayOut = "; quantize x to int8 with granularity block_1x32";
    require(!weight_.has_zero_points, "x has granularity ", x.granularity, ", but the weight has zero points", kWayOut);
    require(problem_.product.k <= kMaxIntegerDepth, "x and the weight have k = ", problem_.product.k,
            ", but for their sums to fit int32 it may be at most ", kMaxIntegerDepth, kWayOut);
  }

  void take(const View& x) {
    api::expect_partners(std::nullopt, weight_.scheme);
    take_elements(Argument(device_, x, "x", {bfloat16}, ", or be quantized"));
  }

  const MatmulProblem& finish(const LinearOptions& options, int ranks) {
    ProductProblem& product = problem_.product;
    const ExchangeKind fp8 = product.activations.type() == e5m2 ? ExchangeKind::e5m2 : ExchangeKind::e4m3;
    const ExchangeProblem exchange = api::check_exchange(output_, options.exchange, options.exchange_scales, fp8);
    if (needs_exchange(exchange.kind, ranks)) problem_.exchange = exchange;
    problem_.epilogue.output = output_.matrix(1);
    problem_.epilogue.bias = per_column(options.bias, "bias", kLayerFloats);
    problem_.epilogue.residual = like_output(options.residual, "residual");
    problem_.addend = like_output(options.partial_addend, "partial_addend");
    product.bias = per_column(options.accumulator_bias, "accumulator_bias", {product.integer() ? int32 : float32});
    return problem_;
  }

 private:
  void take_elements(const Argument& x) {
    ProductProblem& product = problem_.product;
    x.expect_rank(1, kMaxRank);
    require(x.shape().back() == product.k, x.name(), " has shape ", x.shape(), ", but beside a weight of shape ",
            weight_.shape, " its last size must be ", product.k);
    output_.expect_shape({with_last(x.shape(), product.n)}, ", x's with the weight's n last");
    output_.expect_apart_from(x);
    product.m = x.elements() / product.k;
    product.activations = x.matrix(1);
  }

  [[nodiscard]] Matrix per_column(const std::optional<View>& view, std::string_view name, TypeSet types) const {
    if (!view) return {};
    const Argument term(device_, *view, name, types);
    term.expect_shape({{problem_.product.n}}, ", one for each column of output");
    output_.expect_apart_from(term);
    return term.matrix(1);
  }

  [[nodiscard]] Matrix like_output(const std::optional<View>& view, std::string_view name) const {
    if (!view) return {};
    const Argument term(device_, *view, name, {output_.type()}, ", as output has");
    term.expect_shape({output_.shape()}, ", as output has");
    output_.expect_same_as_or_apart_from(term);
    return term.matrix(1);
  }

  Device device_;
  const CheckedWeight& weight_;
  Argument output_;
  MatmulProblem problem_;
};

void run_linear(Context& context, const auto& x, const auto& weight, const View& output, const LinearOptions& options) {
  api::run_call(context, options.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    const CheckedWeight checked_weight(engine, weight);
    LinearRules rules(engine.device(), checked_weight, output);
    rules.take(x);
    engine.run(rules.finish(options, group == nullptr ? 1 : group->size()), group);
  });
}

}  // namespace

void linear(Context& context, const Quantized& x, const Quantized& weight, const View& output,
            const LinearOptions& options) {
  run_linear(context, x, weight, output, options);
}

void linear(Context& context, const Quantized& x, const Packed& weight, const View& output,
            const LinearOptions& options) {
  run_linear(context, x, weight, output, options);
}

void linear(Context& context, const View& x, const Quantized& weight, const View& output,
            const LinearOptions& options) {
  run_linear(context, x, weight, output, options);
}

void linear(Context& context, const View& x, const Packed& weight, const View& output, const LinearOptions& options) {
  run_linear(context, x, weight, output, options);
}

}  // namespace qfuse
