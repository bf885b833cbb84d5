// Matmul + all-reduce on fp16 or bf16 activations, with weights of that type or with 8-bit ones that are decoded to it.
#include "aclnnop/aclnn_matmul_all_reduce.h"

#include "aclnnop/aclnn_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_weight_quant_matmul_all_reduce.h"
#include "cann/aclnn/operator.h"
#include "cann/ops/group_rules.h"
#include "cann/ops/matmul_operands.h"

namespace qfuse::cann {
namespace {

using enum DataType;

WeightCodes check_antiquant(const Given& given, const Argument& x2, DataType type, int64_t group_size) {
  const int64_t k = x2.shape()[0];
  const int64_t n = x2.shape()[1];
  expect_on_chip(x2);
  if (x2.type() != int8) given.expect_absent("antiquantOffset", " unless x2 is INT8");
  const Argument scales = given("antiquantScale", type, kAsX1);
  const Argument offsets = given("antiquantOffset", type, kAsX1);
  if (group_size == 0) {
    scales.expect_shape({{1}, {n}, {1, n}}, " where antiquantGroupSize is 0");
  } else {
    require(group_size >= kMxDepth && group_size < k && group_size % kMxDepth == 0, "antiquantGroupSize is ",
            group_size, ", but must be 0, or a multiple of 32 below k, ", k);
    scales.expect_shape({{ceil_div(k, group_size), n}}, ", a row for each group");
  }
  offsets.expect_shape({scales.shape()}, ", as antiquantScale has");
  const auto by_group = [&](const Argument& argument) {
    return !argument || group_size > 0 ? argument.matrix(1) : Matrix(as_row_of(argument, n), 1);
  };
  return {x2.type(), by_group(scales), by_group(offsets), group_size > 0 ? group_size : k};
}

[[gnu::noinline]] void widen_row(backend::Engine& engine, const Matrix& from, const Matrix& to, int64_t width) {
  engine.run(RowsProblem{.rows = 1, .width = width, .input = from, .outputs = {{.values = to}}});
}

// The product takes its bias in fp32, so a 16-bit one is first widened into the workspace.
Invocation float_matmul_invocation(const MatmulProblem& planned, const Matrix& bias) {
  const int64_t n = planned.product.n;
  return {[planned, bias, n](backend::Engine& engine, comm::Communicator* communicator, std::byte* workspace) {
            MatmulProblem problem = planned;
            if (bias) {
              problem.product.bias = Matrix(View(workspace, float32, {n}), 1);
              widen_row(engine, bias, problem.product.bias, n);
            }
            engine.run(problem, communicator);
          },
          bias ? bytes_of(float32, n) : 0};
}

Invocation check_float_matmul(const Given& given, int ranks, int64_t group_size) {
  const bool quantized = given.has("antiquantScale");
  if (quantized && given.tensor("x2").layout->type == ACL_INT4) unsupported("x2 holds INT4 codes");
  const Argument x1 = given("x1", kHalfFloats);
  const DataType type = x1.type();
  const Argument x2 = quantized ? given.weight("x2", kFloat8Types | int8) : given("x2", type, kAsX1);
  x1.expect_rank(2, 3);
  x2.expect_rank(2, 2);
  x1.expect_not_empty();
  x2.expect_not_empty();

  MatmulProblem problem;
  ProductProblem& product = problem.product;
  product.m = product_of(without_last(x1.shape()));
  product.k = x1.shape().back();
  product.n = x2.shape()[1];
  x2.expect_shape({{product.k, product.n}}, ", as its first size is x1's last");
  product.activations = x1.matrix(1);
  View weights = x2.view();
  product.weights = checked_layout(x2, weights);
  product.weights.type = type;
  if (quantized) product.weight_codes = check_antiquant(given, x2, type, group_size);
  require_on(Chip::ascend950, !x2.nz(), "x2 has format FRACTAL_NZ, but must have ND");

  const bool may_be_wide = type == bfloat16 && kFloat8Types.contains(x2.type());
  const Argument bias = given("bias", {type, may_be_wide ? float32 : type}, " to go with x1");
  const Argument x3 = given("x3", type, kAsX1);
  const Argument output = given("output", type, kAsX1);
  bias.expect_shape({{product.n}});
  output.expect_shape({with_last(x1.shape(), product.n)}, ", x1's with n last");
  x3.expect_shape({output.shape()}, ", as output has");
  problem.addend = x3.matrix(1);
  problem.epilogue.output = output.matrix(1);
  if (needs_exchange(ExchangeKind::plain, ranks))
    problem.exchange = {.rows = product.m, .columns = product.n, .type = type};
  return float_matmul_invocation(problem, bias.matrix(1));
}

void plan_float_matmul(const CpuOperator& call, std::initializer_list<Declared> tensors,
                       const Communication& communication, int64_t group_size = 0) {
  const Group group = check_communication(communication);
  call.plan(
      tensors, [=, ranks = group.size](const Given& given) { return check_float_matmul(given, ranks, group_size); },
      group);
}

}  // namespace
}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclnnMatmulAllReduceGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                 const char* group, const char* reduceOp, int64_t commTurn,
                                                 int64_t streamMode, const aclTensor* output, uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    plan_float_matmul(call,
                      {required(x1, "x1"), required(x2, "x2"), optional(bias, "bias"), as_output(output, "output")},
                      {group, reduceOp, commTurn, streamMode});
  });
}
QFUSE_SECOND_PHASE(aclnnMatmulAllReduce)

aclnnStatus aclnnMatmulAllReduceV2GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                   const aclTensor* x3, const char* group, const char* reduceOp,
                                                   int64_t commTurn, int64_t streamMode, const aclTensor* output,
                                                   uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    plan_float_matmul(call,
                      {required(x1, "x1"), required(x2, "x2"), optional(bias, "bias"), optional(x3, "x3", "output"),
                       as_output(output, "output")},
                      {group, reduceOp, commTurn, streamMode});
  });
}
QFUSE_SECOND_PHASE(aclnnMatmulAllReduceV2)

aclnnStatus aclnnWeightQuantMatmulAllReduceGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2,
                                                            const aclTensor* bias, const aclTensor* antiquantScale,
                                                            const aclTensor* antiquantOffset, const aclTensor* x3,
                                                            const char* group, const char* reduceOp, int64_t commTurn,
                                                            int64_t streamMode, int64_t antiquantGroupSize,
                                                            const aclTensor* output, uint64_t* workspaceSize,
                                                            aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](const CpuOperator& call) {
    plan_float_matmul(
        call,
        {required(x1, "x1"), required(x2, "x2"), optional(bias, "bias"), required(antiquantScale, "antiquantScale"),
         optional(antiquantOffset, "antiquantOffset"), optional(x3, "x3", "output"), as_output(output, "output")},
        {group, reduceOp, commTurn, streamMode}, antiquantGroupSize);
  });
}
QFUSE_SECOND_PHASE(aclnnWeightQuantMatmulAllReduce)
