// Runs an executor without a stream: at once, on a C++ Context's threads and with a C++ Communicator. That is how
// qfuse.torch.npu gets the C API's rules together with PyTorch's threads and Python's ranks. It is no public API.
#pragma once

#include <string_view>

#include "qfuse/communicator.h"

struct aclOpExecutor;

namespace qfuse::detail {

// Followed by a communicator's size, this is the `group` for an executor that is to run here.
inline constexpr std::string_view kDirectGroupPrefix = "qfuse_direct_";

// Frees the executor. The communicator is for one that was made with a group.
[[gnu::visibility("default")]] void run_executor(Context& context, Communicator* comm, aclOpExecutor* executor);

}  // namespace qfuse::detail
