#include "cann/direct.h"

#include "api/call.h"
#include "cann/aclnn/executor.h"
#include "core/buffer.h"

namespace qfuse::detail {

void run_executor(Context& context, Communicator* comm, aclOpExecutor* executor) {
  const auto invocation = cann::take_invocation(executor, comm == nullptr ? 0 : comm->size());
  api::run_call(context, comm, [&](backend::Engine& engine, comm::Communicator* group) {
    const Buffer workspace(invocation->workspace_bytes);
    invocation->run(engine, group, workspace.data());
  });
}

}  // namespace qfuse::detail
