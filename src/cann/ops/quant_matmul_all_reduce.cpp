// The C calls of quantized matmul + all-reduce. The five versions differ only in which arguments they have.
#include "aclnnop/aclnn_quant_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v3.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v5.h"
#include "cann/aclnn/executor.h"
#include "cann/ops/group_rules.h"
#include "cann/ops/quant_all_reduce_rules.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

struct Descriptors {
  const aclTensor *x1, *x2, *bias, *x3, *x1_scale, *x2_scale, *comm_scale1, *comm_scale2, *output;
};

void plan_matmul(const FirstPhase& phase, const Descriptors& given, const Communication& communication,
                 const MatmulOptions& options) {
  const auto tensors = {as_input(not_null(given.x1, "x1")),
                        as_input(not_null(given.x2, "x2")),
                        as_input(given.bias),
                        as_input(given.x3, "output"),
                        as_input(given.x1_scale),
                        as_input(not_null(given.x2_scale, "x2Scale")),
                        as_input(given.comm_scale1),
                        as_input(given.comm_scale2),
                        as_output(given.output, "output")};
  const Group group = check_communication(communication);
  const auto planner = [options, ranks = group.size](Parameters t) -> Invocation {
    return {[problem = check_matmul({t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8]}, options, ranks)](
                backend::Engine& engine, comm::Communicator* communicator, std::byte* /*workspace*/) {
      engine.run(problem, communicator);
    }};
  };
  phase.plan(tensors, planner, group);
}

}  // namespace

aclnnStatus aclnnQuantMatmulAllReduceGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                      const aclTensor* x3, const aclTensor* x2Scale, const char* group,
                                                      const char* reduceOp, int64_t commTurn, int64_t streamMode,
                                                      const aclTensor* output, uint64_t* workspaceSize,
                                                      aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan_matmul({"aclnnQuantMatmulAllReduce", workspaceSize, executor},
                {x1, x2, bias, x3, nullptr, x2Scale, nullptr, nullptr, output}, {group, reduceOp, commTurn, streamMode},
                {.int8_only = true});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulAllReduce)

aclnnStatus aclnnQuantMatmulAllReduceV2GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                        const aclTensor* x3, const aclTensor* x2Scale,
                                                        const aclTensor* x1Scale, const char* group,
                                                        const char* reduceOp, int64_t commTurn, int64_t streamMode,
                                                        const aclTensor* output, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan_matmul({"aclnnQuantMatmulAllReduceV2", workspaceSize, executor},
                {x1, x2, bias, x3, x1Scale, x2Scale, nullptr, nullptr, output}, {group, reduceOp, commTurn, streamMode},
                {.int8_only = true});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulAllReduceV2)

aclnnStatus aclnnQuantMatmulAllReduceV3GetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                        const aclTensor* x3, const aclTensor* x2Scale,
                                                        const aclTensor* x1Scale, const aclTensor* commQuantScale1,
                                                        const aclTensor* commQuantScale2, const char* group,
                                                        const char* reduceOp, int64_t commTurn, int64_t streamMode,
                                                        const aclTensor* output, uint64_t* workspaceSize,
                                                        aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan_matmul({"aclnnQuantMatmulAllReduceV3", workspaceSize, executor},
                {x1, x2, bias, x3, x1Scale, x2Scale, commQuantScale1, commQuantScale2, output},
                {group, reduceOp, commTurn, streamMode}, {.int8_only = true});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulAllReduceV3)

aclnnStatus aclnnQuantMatmulAllReduceV4GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* bias, const aclTensor* x3, const aclTensor* x1Scale,
    const aclTensor* x2Scale, const aclTensor* commQuantScale1, const aclTensor* commQuantScale2, const char* group,
    const char* reduceOp, int64_t commTurn, int64_t streamMode, int64_t groupSize, int64_t commQuantMode,
    const aclTensor* output, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan_matmul({"aclnnQuantMatmulAllReduceV4", workspaceSize, executor},
                {x1, x2, bias, x3, x1Scale, x2Scale, commQuantScale1, commQuantScale2, output},
                {group, reduceOp, commTurn, streamMode}, {.group_size = groupSize, .comm_quant_mode = commQuantMode});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulAllReduceV4)

aclnnStatus aclnnQuantMatmulAllReduceV5GetWorkspaceSize(
    const aclTensor* x1, const aclTensor* x2, const aclTensor* bias, const aclTensor* x3, const aclTensor* x1Scale,
    const aclTensor* x2Scale, const aclTensor* commQuantScale1, const aclTensor* commQuantScale2, const char* group,
    const char* reduceOp, const char* commMode, int64_t commTurn, int64_t streamMode, int64_t groupSize,
    int64_t commQuantMode, const aclTensor* output, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return aclnn_call(__func__, [&] {
    plan_matmul({"aclnnQuantMatmulAllReduceV5", workspaceSize, executor},
                {x1, x2, bias, x3, x1Scale, x2Scale, commQuantScale1, commQuantScale2, output},
                {group, reduceOp, commTurn, streamMode, commMode},
                {.group_size = groupSize, .comm_quant_mode = commQuantMode});
  });
}
QFUSE_SECOND_PHASE(aclnnQuantMatmulAllReduceV5)
