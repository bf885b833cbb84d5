// Add + LayerNorm + quantize: the vendor's rules for its arguments, and its C calls.
#include "aclnnop/aclnn_add_layer_norm_quant.h"
#include "cann/aclnn/argument.h"
#include "cann/aclnn/executor.h"
#include "cann/chip_profiles.h"

namespace qfuse::cann {
namespace {

using enum DataType;

struct NormTensors {
  const Tensor &x1, &x2, &gamma, &beta, &bias, &scales1, &scales2, &zero_points1, &zero_points2;
  const Tensor &y1, &y2, &sum, &row_scales1, &row_scales2;
};

struct NormOptions {
  Quantization quantization;
  double epsilon;
  bool write_sum;
};

constexpr std::string_view kAsX1 = ", as x1 has";

void check_which_are_given(const NormTensors& given, bool dynamic) {
  if (dynamic) {
    expect_absent(given.zero_points1, "zeroPoints1", " in dynamic mode");
    expect_absent(given.zero_points2, "zeroPoints2", " in dynamic mode");
    if (!given.scales1) expect_absent(given.scales2, "scales2", " where scales1 is");
    return;
  }
  require(static_cast<bool>(given.scales1), "scales1 is null, but static mode needs it");
  if (!given.scales2) expect_absent(given.zero_points2, "zeroPoints2", " where scales2 is");
  if (!given.zero_points1) expect_absent(given.zero_points2, "zeroPoints2", " where zeroPoints1 is");
  require(!given.scales2 || !given.zero_points1 || given.zero_points2,
          "zeroPoints2 is null, but scales2 with zeroPoints1 needs it");
}

// Checks tensors against x1 and gamma, and sees each as rows and columns.
class Rules {
 public:
  Rules(const NormTensors& given, bool dynamic)
      : x1_(dynamic ? Argument(given.x1, "x1", {float16, bfloat16}, " in dynamic mode")
                    : Argument(given.x1, "x1", {float32, float16, bfloat16})),
        gamma_(given.gamma, "gamma", {x1_.type()}, kAsX1) {
    x1_.expect_rank(dynamic ? 2 : 1, kMaxRank, dynamic ? " in dynamic mode" : "");
    gamma_.expect_rank(1, dynamic ? 1 : x1_.rank(), dynamic ? " in dynamic mode" : ", no more than x1");
    gamma_.expect_shape({last_of(x1_.shape(), gamma_.rank())}, ", the end of x1's");
  }

  [[nodiscard]] DataType type() const { return x1_.type(); }
  [[nodiscard]] Dims row_shape() const { return first_of(x1_.shape(), x1_.rank() - gamma_.rank()); }

  [[nodiscard]] NormProblem start() const {
    NormProblem problem;
    problem.rows = product_of(row_shape());
    problem.width = gamma_.elements();
    problem.x1 = x1_.matrix(gamma_.rank());
    problem.gamma = gamma_.matrix(gamma_.rank());
    return problem;
  }

  [[nodiscard]] Matrix like_x1(const Argument& argument) const { return shaped(argument, {x1_.shape()}, kAsX1); }
  [[nodiscard]] Matrix like_gamma(const Argument& argument) const {
    return shaped(argument, {gamma_.shape()}, ", as gamma has");
  }
  [[nodiscard]] Matrix like_either(const Argument& argument) const {
    return shaped(argument, {gamma_.shape(), x1_.shape()}, ", as gamma or x1 has");
  }

 private:
  [[nodiscard]] Matrix shaped(const Argument& argument, Shapes allowed, std::string_view reason) const {
    argument.expect_shape(allowed, reason);
    return argument.matrix(gamma_.rank());
  }

  Argument x1_;
  Argument gamma_;
};

struct Named {
  const Tensor& tensor;
  std::string_view name;
};

struct OutputTensors {
  Named scales, zero_points, codes, row_scales;
};

NormOutput check_output(const Rules& rules, const OutputTensors& given, DataType scale_type,
                        Quantization quantization) {
  const bool dynamic = quantization == Quantization::dynamic;
  const auto per_column = [&](const Named& named) {
    return rules.like_gamma(Argument(named.tensor, named.name, {scale_type}, dynamic ? kAsX1 : ", as scales1 has"));
  };
  NormOutput output{quantization, per_column(given.scales), per_column(given.zero_points), {}};
  output.result.codes = rules.like_x1(Argument(given.codes.tensor, given.codes.name, {int8}, "", Use::output));
  if (dynamic) {
    const Argument row_scales(given.row_scales.tensor, given.row_scales.name, {float32}, "", Use::output);
    row_scales.expect_shape({rules.row_shape()}, ", x1's without its last dimension");
    output.result.scales.values = row_scales.matrix(0);
  }
  return output;
}

NormProblem check_norm(const NormTensors& tensors, const NormOptions& options) {
  const auto epsilon = static_cast<float>(options.epsilon);
  require(epsilon > 0, "epsilon is ", options.epsilon, ", but must be above 0 as a float");
  const bool dynamic = options.quantization == Quantization::dynamic;
  const Rules rules(tensors, dynamic);
  check_which_are_given(tensors, dynamic);

  NormProblem problem = rules.start();
  problem.epsilon = epsilon;

  problem.x2 = rules.like_x1(Argument(tensors.x2, "x2", {rules.type()}, kAsX1));
  problem.beta = rules.like_gamma(Argument(tensors.beta, "beta", {rules.type()}, kAsX1));
  problem.bias = rules.like_either(Argument(tensors.bias, "bias", {rules.type()}, kAsX1));
  const Matrix sum =
      rules.like_x1(Argument(tensors.sum, "xOut", {rules.type()}, kAsX1, options.write_sum ? Use::output : Use::input));
  if (options.write_sum) problem.sum = sum;

  const std::array<OutputTensors, 2> outputs{{
      {{tensors.scales1, "scales1"},
       {tensors.zero_points1, "zeroPoints1"},
       {tensors.y1, "y1Out"},
       {tensors.row_scales1, "outScales1Out"}},
      {{tensors.scales2, "scales2"},
       {tensors.zero_points2, "zeroPoints2"},
       {tensors.y2, "y2Out"},
       {tensors.row_scales2, "outScales2Out"}},
  }};
  const DataType scale_type =
      dynamic ? rules.type() : checked_type(tensors.scales1, "scales1", {rules.type(), float32});
  problem.output_count = tensors.scales2 ? 2 : 1;
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const OutputTensors& output = outputs.at(index);
    checked_type(output.codes.tensor, output.codes.name, {int8});
    checked_type(output.row_scales.tensor, output.row_scales.name, {float32});
    if (index < problem.output_count)
      problem.outputs.at(index) = check_output(rules, output, scale_type, options.quantization);
  }
  return problem;
}

Quantization checked_mode(std::string_view mode, bool divide) {
  if (mode == "dynamic") return Quantization::dynamic;
  require(mode == "static", "quantMode is ", Quoted{mode}, R"(, but must be "static" or "dynamic")");
  return divide ? Quantization::static_divide : Quantization::static_multiply;
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnAddLayerNormQuantGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                                                   const aclTensor* beta, const aclTensor* bias,
                                                   const aclTensor* scales1, const aclTensor* scales2,
                                                   const aclTensor* zeroPoints1, const aclTensor* zeroPoints2,
                                                   const char* quantMode, double epsilon, bool additionalOutput,
                                                   bool divMode, aclTensor* y1Out, aclTensor* y2Out, aclTensor* xOut,
                                                   aclTensor* outScales1Out, aclTensor* outScales2Out,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    const FirstPhase phase("aclnnAddLayerNormQuant", workspaceSize, executor);
    const bool dynamic = quantMode != nullptr && std::string_view(quantMode) == "dynamic";
    const auto tensors = {as_input(not_null(x1, "x1"), "xOut"),
                          as_input(not_null(x2, "x2"), "xOut"),
                          as_input(not_null(gamma, "gamma")),
                          as_input(not_null(beta, "beta")),
                          as_input(bias),
                          as_input(scales1),
                          as_input(scales2),
                          as_input(zeroPoints1),
                          as_input(zeroPoints2),
                          as_output(y1Out, "y1Out"),
                          as_output(y2Out, "y2Out", scales2 != nullptr),
                          as_output(xOut, "xOut", additionalOutput),
                          as_output(outScales1Out, "outScales1Out", dynamic),
                          as_output(outScales2Out, "outScales2Out", dynamic && scales2 != nullptr)};
    const NormOptions options{checked_mode(not_null(quantMode, "quantMode"), divMode), epsilon, additionalOutput};
    if (!chip_profile().add_layer_norm_quant) chip_profile().refuse("there is no such operator");

    phase.plan(tensors, [options](Parameters t) {
      return invocation_for(check_norm(
          {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13]}, options));
    });
  });
}

aclnnStatus aclnnAddLayerNormQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
