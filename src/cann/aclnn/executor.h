// The two phases that every operator has. The first checks the arguments and makes a plan; the second queues it.
#pragma once

#include <functional>

#include "cann/aclnn/tensor.h"
#include "cann/runtime/stream.h"
#include "cann/status.h"

namespace qfuse::cann {

struct Plan {
  std::function<void(Stream&, std::byte* workspace)> queue;
  int64_t workspace_bytes = 0;
};

// Checks the tensors at their present addresses. It runs again only if one of those has changed.
using Planner = std::function<Plan(std::span<const Tensor> tensors)>;

struct FirstPhase {
  std::string_view operation;  // the name of the second phase
  uint64_t* workspace_size;
  aclOpExecutor** executor;

  // Refuses null results. It comes first, as a null argument outranks a wrong one.
  FirstPhase(std::string_view name, uint64_t* size, aclOpExecutor** result)
      : operation(name), workspace_size(not_null(size, "workspaceSize")), executor(not_null(result, "executor")) {}

  void plan(std::initializer_list<const aclTensor*> tensors, Planner planner) const;
};

aclnnStatus second_phase(const char* operation, void* workspace, uint64_t size, aclOpExecutor* executor,
                         aclrtStream stream);

// A plan for work that needs no other rank.
Plan local_plan(std::function<void(backend::Engine&, std::byte* workspace)> work, int64_t workspace_bytes = 0);

}  // namespace qfuse::cann
