#include "cann/aclnn/executor.h"

#include "cann/handles.h"
#include "cann/runtime/devices.h"
#include "cann/runtime/memory.h"
#include "core/cores.h"

namespace qfuse::cann {
namespace {

class Executor {
 public:
  Executor(std::string_view operation, std::initializer_list<const aclTensor*> tensors, Planner planner)
      : operation_(operation), tensors_(tensors.begin(), tensors.end()), planner_(std::move(planner)) {
    replan();
  }

  [[nodiscard]] uint64_t workspace_bytes() const { return plan_.workspace_bytes; }
  [[nodiscard]] bool repeatable() const { return repeatable_; }
  void make_repeatable() { repeatable_ = true; }

  void queue(std::string_view operation, void* workspace, uint64_t size, aclrtStream stream) {
    require(operation == operation_, "executor was made for ", operation_, ", and can run only there");
    const std::lock_guard lock(mutex_);
    if (plan_.workspace_bytes > 0) {
      not_null(workspace, "workspace");
      require(size >= workspace_bytes(), "workspaceSize is ", size, ", but must be at least ", workspace_bytes());
      check_room(workspace, plan_.workspace_bytes, "workspace");
    }
    if (!std::ranges::equal(tensors_, planned_addresses_, {}, address_of)) replan();
    const auto target = find_stream(stream);
    expect_in_reach_of(target->device(), workspace);
    plan_.queue(*target, static_cast<std::byte*>(workspace));
  }

 private:
  static void* address_of(const Tensor& tensor) { return tensor ? tensor.address->load() : nullptr; }

  // The first phase has refused memory that no device can use, but could not know on which the work would run.
  void expect_in_reach_of(Device device, const void* workspace) const {
    const backend::Backend& owner = devices::backend_for(device.kind);
    if (plan_.workspace_bytes > 0) owner.expect_in_reach(workspace, "workspace", device.index);
    for (const void* address : planned_addresses_) {
      if (address != nullptr && owner.holder_of(address))
        owner.expect_in_reach(address, "a tensor of executor", device.index);
    }
  }

  void replan() {
    std::vector<void*> addresses(tensors_.size());
    std::ranges::transform(tensors_, addresses.begin(), address_of);
    plan_ = planner_(tensors_);
    planned_addresses_ = std::move(addresses);
  }

  std::string_view operation_;
  std::vector<Tensor> tensors_;
  Planner planner_;
  std::mutex mutex_;
  Plan plan_;
  std::vector<void*> planned_addresses_;
  std::atomic<bool> repeatable_{false};
};

using Executors = Registry<Executor>;

std::shared_ptr<Executor> live(std::shared_ptr<Executor> executor) {
  require(
      executor != nullptr,
      "executor is spent, destroyed or not this process's; to run one twice, first call aclSetAclOpExecutorRepeatable");
  return executor;
}

std::shared_ptr<Executor> find_executor(aclOpExecutor* handle) {
  return live(Executors::get().find(not_null(handle, "executor")));
}

aclnnStatus set_address(const char* function, aclOpExecutor* executor, aclTensor* tensor, void* address) {
  return aclnn_call(function, [&] {
    not_null(tensor, "tensor");
    find_executor(executor);
    *tensor->tensor.address = address;
  });
}

}  // namespace

void FirstPhase::plan(std::initializer_list<const aclTensor*> tensors, Planner planner) const {
  const auto made = std::make_shared<Executor>(operation, tensors, std::move(planner));
  *executor = static_cast<aclOpExecutor*>(Executors::get().add(made));
  *workspace_size = made->workspace_bytes();
}

aclnnStatus second_phase(const char* operation, void* workspace, uint64_t size, aclOpExecutor* executor,
                         aclrtStream stream) {
  return aclnn_call(operation, [&] {
    const auto found = find_executor(executor);
    if (!found->repeatable()) live(Executors::get().remove(executor));
    found->queue(operation, workspace, size, stream);
  });
}

Plan local_plan(std::function<void(backend::Engine&, std::byte* workspace)> work, int64_t workspace_bytes) {
  const auto queue = [work = std::move(work)](Stream& stream, std::byte* workspace) {
    stream.push({.run = [work, workspace, threads = thread_share()](backend::Engine& engine) {
      engine.set_threads(threads);
      work(engine, workspace);
    }});
  };
  return {queue, workspace_bytes};
}

}  // namespace qfuse::cann

using namespace qfuse;
using namespace qfuse::cann;

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return aclnn_call(__func__, [&] { find_executor(executor)->make_repeatable(); });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return aclnn_call(__func__, [&] { live(Executors::get().remove(not_null(executor, "executor"))); });
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t /*index*/, aclTensor* tensor, void* addr) {
  return set_address(__func__, executor, tensor, addr);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t /*index*/, aclTensor* tensor, void* addr) {
  return set_address(__func__, executor, tensor, addr);
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t /*index*/, aclTensor* tensor, void* addr) {
  return set_address(__func__, executor, tensor, addr);
}
