#include "qfuse/norm.h"

#include "api/call.h"
#include "api/quantized_argument.h"
#include "core/error.h"

namespace qfuse {
namespace {

using api::Argument;
using api::Use;

constexpr std::string_view kAsX = ", as x has";
constexpr std::string_view kAsGamma = ", as gamma has";

// Checks a call: the inputs first, and then each output against all that came before.
class NormRules {
 public:
  NormRules(Device device, const NormInputs& inputs)
      : device_(device),
        x_(device, inputs.x, "x", kLayerFloats),
        residual_(device, inputs.residual, "residual", {x_.type()}, kAsX),
        gamma_(device, inputs.gamma, "gamma", {x_.type()}, kAsX),
        beta_(device, inputs.beta, "beta", {x_.type()}, kAsX),
        bias_(device, inputs.bias, "bias", {x_.type()}, kAsX),
        smoothing_(device, inputs.smoothing, "smoothing", {x_.type()}, kAsX) {
    x_.expect_rank(1, kMaxRank);
    gamma_.expect_rank(1, x_.rank(), ", which are x's last");
    gamma_.expect_shape({last_of(x_.shape(), axes_)}, ", x's last dimensions");
    residual_.expect_shape({x_.shape()}, kAsX);
    beta_.expect_shape({gamma_.shape()}, kAsGamma);
    bias_.expect_shape({gamma_.shape(), x_.shape()}, ", as gamma or x has");
    smoothing_.expect_shape({gamma_.shape()}, kAsGamma);
    problem_.rows = product_of(first_of(x_.shape(), x_.rank() - axes_));
    problem_.width = gamma_.elements();
    problem_.x1 = residual_.matrix(axes_);
    problem_.x2 = x_.matrix(axes_);
    problem_.bias = bias_.matrix(axes_);
    problem_.gamma = gamma_.matrix(axes_);
    problem_.beta = beta_.matrix(axes_);
    problem_.output_count = 0;
  }

  const NormProblem& finish(const NormOutputs& outputs, const NormOptions& options) {
    api::check_norm_options(options, problem_);
    require(outputs.quantized || outputs.static_quantized,
            "neither quantized nor static_quantized is given, but one of them is needed");
    require(outputs.quantized || !smoothing_, "smoothing is given, but only dynamic quantization takes it");

    const Argument sum(device_, outputs.sum, "sum", {x_.type()}, kAsX, Use::output);
    sum.expect_shape({x_.shape()}, kAsX);
    sum.expect_same_as_or_apart_from(x_);
    sum.expect_same_as_or_apart_from(residual_);
    expect_apart_from_parameters(sum);
    problem_.sum = sum.matrix(axes_);

    std::optional<api::QuantizedArgument> dynamic;
    if (outputs.quantized) {
      take(dynamic.emplace(
               device_, *outputs.quantized,
               api::QuantizedNames{"quantized", "quantized.codes", "quantized.scales", "quantized.zero_points"},
               Use::output),
           sum);
    }
    if (outputs.static_quantized) take(*outputs.static_quantized, sum, dynamic);
    return problem_;
  }

 private:
  void expect_apart_from_parameters(const Argument& output) const {
    for (const Argument* input : {&gamma_, &beta_, &bias_, &smoothing_}) output.expect_apart_from(*input);
  }

  void expect_apart(const Argument& output, const Argument& sum) const {
    for (const Argument* other : {&x_, &residual_, &sum}) output.expect_apart_from(*other);
    expect_apart_from_parameters(output);
  }

  void take(const api::QuantizedArgument& result, const Argument& sum) {
    gamma_.expect_rank(1, 1, " for dynamic quantization");
    result.expect_tokens();
    result.codes.expect_shape({x_.shape()}, kAsX);
    expect_apart(result.codes, sum);
    expect_apart(result.scales, sum);
    problem_.outputs.at(problem_.output_count++) = {Quantization::dynamic, smoothing_.matrix(1), {}, result.matrix()};
  }

  void take(const StaticQuantized& result, const Argument& sum, const std::optional<api::QuantizedArgument>& dynamic) {
    const Argument codes(device_, result.codes, "static_quantized.codes", {DataType::int8}, "", Use::output);
    const Argument scales(device_, result.scales, "static_quantized.scales", {x_.type(), DataType::float32});
    const Argument zero_points(device_, result.zero_points, "static_quantized.zero_points", {scales.type()},
                               ", as the scales have");
    codes.expect_shape({x_.shape()}, kAsX);
    expect_apart(codes, sum);
    for (const Argument* other : {&codes, &scales, &zero_points}) {
      if (dynamic) dynamic->expect_apart_from(*other);
      if (other == &codes) continue;
      codes.expect_apart_from(*other);
      sum.expect_apart_from(*other);
    }
    problem_.outputs.at(problem_.output_count++) = {
        result.multiply ? Quantization::static_multiply : Quantization::static_divide,
        per_column(scales),
        per_column(zero_points),
        {codes.matrix(axes_), {}}};
  }

  [[nodiscard]] Matrix per_column(const Argument& given) const {
    if (given && given.elements() == 1) return {broadcast(given.view(), problem_.width), 1};
    given.expect_shape({gamma_.shape()}, ", as gamma has, or one element");
    return given.matrix(axes_);
  }

  Device device_;
  Argument x_;
  Argument residual_;
  Argument gamma_;
  Argument beta_;
  Argument bias_;
  Argument smoothing_;
  int axes_ = gamma_.rank();
  NormProblem problem_;
};

}  // namespace

void api::check_norm_options(const NormOptions& options, NormProblem& problem) {
  require(options.norm <= Norm::rms, "norm is ", static_cast<int>(options.norm), ", but must be layer or rms");
  problem.subtract_mean = options.norm == Norm::layer;
  problem.epsilon = static_cast<float>(options.epsilon);
  require(problem.epsilon > 0, "epsilon is ", options.epsilon, ", but must be above 0 as a float");
}

void add_norm_quant(Context& context, const NormInputs& inputs, const NormOutputs& outputs,
                    const NormOptions& options) {
  api::run_call(context, [&](backend::Engine& engine) {
    engine.run(NormRules(engine.device(), inputs).finish(outputs, options));
  });
}

}  // namespace qfuse
