#include "cann/aclnn/norm_rules.h"

#include "cann/aclnn/argument.h"

namespace qfuse::cann {
namespace {

using enum DataType;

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

}  // namespace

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

}  // namespace qfuse::cann
