// The C calls of quantized matmul + all-reduce. The five versions differ only in which arguments they have.
#include <bit>

#include "aclnnop/aclnn_quant_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v3.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v5.h"
#include "cann/aclnn/executor.h"
#include "cann/aclnn/matmul_rules.h"
#include "cann/chip_profiles.h"
#include "cann/hccl/rank.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

struct Descriptors {
  const aclTensor *x1, *x2, *bias, *x3, *x1_scale, *x2_scale, *comm_scale1, *comm_scale2, *output;
};

struct Communication {
  const char* group;
  const char* reduce_op;
  int64_t turn;
  int64_t stream_mode;
  std::optional<const char*> mode = std::nullopt;  // only V5 has one, which may be null
};

void check_comm_mode(const char* mode) {
  const ChipProfile& chip = chip_profile();
  if (mode == nullptr) {
    if (!chip.null_comm_mode) chip.refuse("commMode is null, but must be ", listed(chip.comm_modes));
    return;
  }
  const std::string_view given = mode;
  require(given == "ai_cpu" || given == "ccu", "commMode is ", Quoted{given},
          R"(, but must be "ai_cpu", "ccu" or null)");
  if (std::ranges::find(chip.comm_modes, given) == chip.comm_modes.end()) {
    chip.refuse("commMode is ", Quoted{given}, ", but must be ", listed(chip.comm_modes));
  }
}

std::shared_ptr<Rank> check_communication(const Communication& given) {
  const std::string_view group = not_null(given.group, "group");
  const std::string_view reduce_op = not_null(given.reduce_op, "reduceOp");
  require(reduce_op == "sum", "reduceOp is ", Quoted{reduce_op}, R"(, but must be "sum")");
  require(given.turn == 0, "commTurn is ", given.turn, ", but must be 0");
  require(given.stream_mode == 1, "streamMode is ", given.stream_mode, ", but must be 1");
  if (given.mode) check_comm_mode(*given.mode);

  auto rank = rank_named(group);
  require(rank != nullptr, "group is ", Quoted{group},
          ", but must be what HcclGetCommName gives for a live communicator");
  const int size = rank->communicator().size();
  require(std::has_single_bit(static_cast<unsigned>(size)), "group has ", size,
          " ranks, but must have 1, 2, 4, 8, 16, 32 or 64");
  const ChipProfile& chip = chip_profile();
  if (size > chip.most_ranks) chip.refuse("group has ", size, " ranks, but may have at most ", chip.most_ranks);
  return rank;
}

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
  const auto rank = check_communication(communication);
  const auto planner = [options, ranks = rank->communicator().size()](Parameters t) -> Invocation {
    return {[problem = check_matmul({t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8]}, options, ranks)](
                backend::Engine& engine, comm::Communicator* communicator, std::byte* /*workspace*/) {
      engine.run(problem, communicator);
    }};
  };
  phase.plan(tensors, planner, rank);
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

aclnnStatus aclnnQuantMatmulAllReduce(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                      aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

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

aclnnStatus aclnnQuantMatmulAllReduceV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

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

aclnnStatus aclnnQuantMatmulAllReduceV3(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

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

aclnnStatus aclnnQuantMatmulAllReduceV4(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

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

aclnnStatus aclnnQuantMatmulAllReduceV5(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                        aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
