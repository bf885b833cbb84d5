// The two phases that every operator has. The first checks the arguments and makes an invocation; the second queues it.
#pragma once

#include <functional>

#include "cann/aclnn/parameters.h"
#include "cann/hccl/rank.h"
#include "cann/status.h"

namespace qfuse::cann {

// An operator's work on tensors at fixed addresses.
struct Invocation {
  // Runs on a stream's thread, and waits for the engine. The communicator is null unless the executor has a rank.
  std::function<void(backend::Engine&, comm::Communicator*, std::byte* workspace)> run;
  int64_t workspace_bytes = 0;
};

// For a problem that needs neither other ranks nor a workspace.
template <typename Problem>
Invocation invocation_for(Problem problem) {
  return {[problem = std::move(problem)](backend::Engine& engine, comm::Communicator* /*communicator*/,
                                         std::byte* /*workspace*/) { engine.run(problem); }};
}

// Checks the tensors at their present addresses. It runs again if one of those has changed, or an input is copied.
using Planner = std::function<Invocation(Parameters)>;

// The ranks of a collective operator. Without a rank of its own, its executor can only be run as direct.h says.
struct Group {
  int size;
  std::shared_ptr<Rank> rank;
};

struct FirstPhase {
  std::string_view operation;  // the name of the second phase
  uint64_t* workspace_size;
  aclOpExecutor** executor;

  // Refuses null results. It comes first, as a null argument outranks a wrong one.
  FirstPhase(std::string_view name, uint64_t* size, aclOpExecutor** result)
      : operation(name), workspace_size(not_null(size, "workspaceSize")), executor(not_null(result, "executor")) {}

  // With a group, the work takes its turn among that rank's collectives.
  void plan(std::initializer_list<Declared> tensors, Planner planner, const std::optional<Group>& group = {}) const;
};

aclnnStatus second_phase(const char* operation, void* workspace, uint64_t size, aclOpExecutor* executor,
                         aclrtStream stream);

// Frees an executor that was made for so many ranks, or with 0 for none, and gives its work.
std::shared_ptr<const Invocation> take_invocation(aclOpExecutor* executor, int ranks);

}  // namespace qfuse::cann

// All second phases are alike.
#define QFUSE_SECOND_PHASE(name)                                                                           \
  aclnnStatus name(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream) { \
    return qfuse::cann::second_phase(__func__, workspace, workspaceSize, executor, stream);                \
  }
