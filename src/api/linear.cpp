#include "qfuse/linear.h"

#include "api/call.h"
#include "api/exchange_rules.h"
#include "api/product_rules.h"
#include "core/error.h"

namespace qfuse {
namespace {

using api::Argument;
using api::CheckedWeight;
using enum DataType;

// Checks a call, one part after the other.
class LinearRules {
 public:
  LinearRules(Device device, const auto& x, const CheckedWeight& weight, const View& output)
      : device_(device), output_(device, output, "output", kLayerFloats, "", api::Use::output) {
    const api::ProductRules operands(device, x, weight, problem_.product);
    output_.expect_shape({operands.shape_with(problem_.product.n)}, ", x's with the weight's n last");
    operands.expect_apart_from_operands(output_);
  }

  const MatmulProblem& finish(const LinearOptions& options, int ranks) {
    ProductProblem& product = problem_.product;
    const ExchangeProblem exchange = api::check_exchange(output_, options.exchange, options.exchange_scales,
                                                         api::fp8_exchange_for(product.activations.type()));
    if (needs_exchange(exchange.kind, ranks)) problem_.exchange = exchange;
    problem_.epilogue.output = output_.matrix(1);
    problem_.epilogue.bias = per_column(options.bias, "bias", kLayerFloats);
    problem_.epilogue.residual = like_output(options.residual, "residual");
    problem_.addend = like_output(options.partial_addend, "partial_addend");
    product.bias = per_column(options.accumulator_bias, "accumulator_bias", {product.integer() ? int32 : float32});
    return problem_;
  }

 private:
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
  Argument output_;
  MatmulProblem problem_;
};

void run_linear(Context& context, const auto& x, const auto& weight, const View& output, const LinearOptions& options) {
  api::run_call(context, options.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    const CheckedWeight checked_weight(engine, weight);
    LinearRules rules(engine.device(), x, checked_weight, output);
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
