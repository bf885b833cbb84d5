#include "qfuse/fused.h"

#include "api/call.h"
#include "api/exchange_rules.h"
#include "api/product_rules.h"
#include "core/error.h"

namespace qfuse {
namespace {

// x and the weight, in whichever form they came.
class Operands {
 public:
  Operands(const backend::Engine& engine, const LinearInput& x, const LinearWeight& weight, ProductProblem& product)
      : weight_(std::visit([&](const auto& given) { return api::CheckedWeight(engine, given); }, weight)),
        rules_(std::visit(
            [&](const auto& given) { return api::ProductRules(engine.device(), given, weight_, product); }, x)) {}

  // Checks the codes and scales that the call writes.
  void expect_result(const api::QuantizedArgument& result, int64_t columns, std::string_view reason) const {
    result.expect_tokens();
    result.codes.expect_shape({rules_.shape_with(columns)}, reason);
    expect_apart(result.codes);
    expect_apart(result.scales);
  }

  void expect_apart(const api::Argument& output) const { rules_.expect_apart_from_operands(output); }

 private:
  api::CheckedWeight weight_;
  api::ProductRules rules_;
};

// Checks a call of linear_add_norm_quant, one part after the other.
class LinearNormRules {
 public:
  LinearNormRules(const backend::Engine& engine, const LinearNormInputs& inputs, const LinearNormOutputs& outputs,
                  MatmulNormProblem& problem)
      : device_(engine.device()),
        inputs_(inputs),
        problem_(problem),
        result_(device_, outputs.quantized,
                {"quantized", "quantized.codes", "quantized.scales", "quantized.zero_points"}, api::Use::output),
        gamma_(device_, inputs.gamma, "gamma", kLayerFloats),
        sum_(device_, outputs.sum, "sum", {gamma_.type()}, kOfGamma, api::Use::output) {
    const Operands operands(engine, inputs.x, inputs.weight, problem.matmul.product);
    operands.expect_result(result_, product_.n, ", x's with the weight's n last");
    operands.expect_apart(sum_);
    result_.expect_apart_from(sum_);
  }

  void finish(const LinearNormOptions& options, comm::Membership member) {
    NormProblem& norm = problem_.norm;
    api::check_norm_options({options.norm, options.epsilon}, norm);
    const View output(static_cast<void*>(nullptr), gamma_.type(), result_.codes.shape(), {}, device_);
    problem_.matmul.epilogue.output = norm.x2 = Matrix::of_rows(nullptr, output.type, product_.n);
    problem_.matmul.epilogue.bias = per_column({device_, inputs_.bias, "bias", kLayerFloats});
    const ExchangeProblem exchange = api::check_exchange(
        output, options.exchange, options.exchange_scales, api::fp8_exchange_for(product_.activations.type()),
        [this](const api::Argument& steps) { expect_apart_from_outputs(steps); });
    if (needs_exchange(exchange.kind, member.size)) problem_.matmul.exchange = exchange;

    norm.rows = product_.m;
    norm.width = product_.n;
    norm.gamma = per_column(gamma_);
    norm.beta = per_column({device_, inputs_.beta, "beta", {gamma_.type()}, kOfGamma});
    norm.outputs[0].result = result_.matrix();
    problem_.split_rows = options.split_rows;
    take_rows(options.split_rows ? rows_owned_by(member.rank, member.size, product_.m) : Range{0, product_.m});
  }

 private:
  static constexpr std::string_view kOfGamma = ", as gamma has";

  void expect_apart_from_outputs(const api::Argument& input) const {
    result_.expect_apart_from(input);
    sum_.expect_apart_from(input);
  }

  [[nodiscard]] Matrix per_column(const api::Argument& term) const {
    term.expect_shape({{product_.n}}, ", one for each row of the weight");
    expect_apart_from_outputs(term);
    return term.matrix(1);
  }

  void take_rows(Range own) {
    const Dims& whole = result_.codes.shape();
    const Dims share = problem_.split_rows ? Dims{own.size(), product_.n} : whole;
    sum_.expect_shape({share}, problem_.split_rows ? ", this rank's rows" : ", as the result has");
    const api::Argument residual(device_, inputs_.residual, "residual", {gamma_.type()}, kOfGamma);
    if (share == whole) {
      residual.expect_shape({whole}, ", as the result has");
    } else {
      residual.expect_shape({whole, share}, ", all rows or this rank's");
    }
    result_.expect_apart_from(residual);
    sum_.expect_same_as_or_apart_from(residual);
    problem_.has_residual = static_cast<bool>(residual);
    problem_.norm.x1 = residual.matrix(1).from_row(residual.shape() == whole ? own.begin : 0);
    problem_.norm.sum = sum_.matrix(1);
  }

  Device device_;
  const LinearNormInputs& inputs_;
  MatmulNormProblem& problem_;
  const ProductProblem& product_ = problem_.matmul.product;
  api::QuantizedArgument result_;
  api::Argument gamma_;
  api::Argument sum_;
};

[[gnu::noinline]] void check_linear_norm(const backend::Engine& engine, const LinearNormInputs& inputs,
                                         const LinearNormOutputs& outputs, const LinearNormOptions& options,
                                         const comm::Communicator* group, MatmulNormProblem& problem) {
  LinearNormRules(engine, inputs, outputs, problem)
      .finish(options, group == nullptr ? comm::Membership{} : comm::Membership{group->rank(), group->size()});
}

}  // namespace

void linear_act_quant(Context& context, const LinearInput& x, const LinearWeight& weight, const Quantized& result,
                      const LinearActOptions& options) {
  api::run_call(context, [&](backend::Engine& engine) {
    const ActivationFacts& activation = api::checked_activation(options.activation);
    ProductProblem product;
    const Operands operands(engine, x, weight, product);
    require(!activation.gated || product.n % 2 == 0, "weight has ", product.n, " rows, but for ", activation.name,
            " must have an even number: the gate's, and then the up projection's");
    MatmulActivationProblem problem{std::span(&product, 1), activation.function, activation.gated};

    const api::QuantizedArgument target(
        engine.device(), result, {"result", "result.codes", "result.scales", "result.zero_points"}, api::Use::output);
    operands.expect_result(
        target, problem.columns(),
        activation.gated ? ", x's with half the weight's rows last" : ", x's with the weight's n last");
    const api::Argument bias(engine.device(), options.bias, "bias", kLayerFloats);
    bias.expect_shape({{product.n}}, ", one for each row of the weight");
    target.expect_apart_from(bias);
    problem.biases[0] = bias.matrix(1);
    problem.result = target.matrix();
    engine.run(problem);
  });
}

void linear_add_norm_quant(Context& context, const LinearNormInputs& inputs, const LinearNormOutputs& outputs,
                           const LinearNormOptions& options) {
  api::run_call(context, options.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    MatmulNormProblem problem;
    check_linear_norm(engine, inputs, outputs, options, group, problem);
    engine.run(problem, group);
  });
}

RowRange own_rows(int64_t rows, int rank, int ranks) {
  require(rows >= 0, "rows is ", rows, ", but must be 0 or more");
  require(ranks >= 1 && ranks <= kMaxRanks, "ranks is ", ranks, ", but must be from 1 to ", kMaxRanks);
  require(rank >= 0 && rank < ranks, "rank is ", rank, ", but must be from 0 to ", ranks - 1);
  const Range own = rows_owned_by(rank, ranks, rows);
  return {own.begin, own.size()};
}

}  // namespace qfuse
