#include "cann/aclnn/executor.h"

#include "cann/chip_profiles.h"
#include "cann/handles.h"
#include "cann/runtime/devices.h"
#include "cann/runtime/memory.h"
#include "core/cores.h"

namespace qfuse::cann {
namespace {

// Each run copies these inputs first, and then works on the copies. It has them only while it runs, so a long queue
// holds no memory, and a rank that cannot get any fails its group.
Invocation with_copies(const Planner& planner, Parameters parameters, const std::vector<size_t>& inputs,
                       int64_t workspace_bytes) {
  // Runs that are queued must not see later changes of address.
  std::vector<Parameter> fixed(parameters.begin(), parameters.end());
  for (Parameter& each : fixed) {
    if (each) each.address = std::make_shared<std::atomic<void*>>(each.address->load());
  }
  return {[planner, fixed, inputs](backend::Engine& engine, comm::Communicator* communicator, std::byte* workspace) {
            std::vector<Parameter> moved = fixed;
            std::vector<backend::Memory> copies;
            copies.reserve(inputs.size());
            for (const size_t input : inputs) copies.push_back(move_to_copy(engine, moved[input]));
            planner(moved).run(engine, communicator, workspace);
          },
          workspace_bytes};
}

class Executor {
 public:
  Executor(std::string_view name, std::initializer_list<Declared> tensors, Planner planner,
           const std::optional<Group>& group)
      : name_(name),
        tensors_(tensors.begin(), tensors.end()),
        planner_(std::move(planner)),
        ranks_(group ? group->size : 0) {
    if (group) rank_ = group->rank;
    replan();
  }

  [[nodiscard]] uint64_t workspace_bytes() const { return invocation_->workspace_bytes; }
  [[nodiscard]] std::shared_ptr<const Invocation> invocation() const { return invocation_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] bool repeatable() const { return repeatable_; }
  void make_repeatable() { repeatable_ = true; }

  void queue(std::string_view name, void* workspace, uint64_t size, aclrtStream stream) {
    require(name == name_, "executor was made for ", name_, ", and can run only there");
    const std::lock_guard lock(mutex_);
    if (invocation_->workspace_bytes > 0) {
      not_null(workspace, "workspace");
      require(size >= workspace_bytes(), "workspaceSize is ", size, ", but must be at least ", workspace_bytes());
      check_room(workspace, invocation_->workspace_bytes, "workspace");
    }
    if (!std::ranges::equal(tensors_, planned_addresses_, {}, address_of)) replan();
    const auto target = find_stream(stream);
    expect_in_reach_of(target->device(), workspace);
    push(*target, static_cast<std::byte*>(workspace));
  }

 private:
  static void* address_of(const Tensor& tensor) { return tensor ? tensor.address->load() : nullptr; }

  // The first phase has refused memory that no device can use, but could not know on which the work would run.
  void expect_in_reach_of(Device device, const void* workspace) const {
    const backend::Backend& owner = devices::backend_for(device.kind);
    if (invocation_->workspace_bytes > 0) owner.expect_in_reach(workspace, "workspace", device.index);
    for (const void* address : planned_addresses_) {
      if (address != nullptr && owner.holder_of(address))
        owner.expect_in_reach(address, "a tensor of executor", device.index);
    }
  }

  void push(Stream& stream, std::byte* workspace) const {
    if (!rank_) {
      stream.push({.run = [invocation = invocation_, workspace, threads = thread_share()](backend::Engine& engine) {
        engine.set_threads(threads);
        invocation->run(engine, nullptr, workspace);
      }});
      return;
    }
    const auto rank = rank_->lock();
    require(rank != nullptr, "the communicator that group named has been destroyed since the first phase");
    rank->queue(stream,
                [invocation = invocation_, workspace](backend::Engine& engine, comm::Communicator& communicator) {
                  invocation->run(engine, &communicator, workspace);
                });
  }

  void replan() {
    std::vector<void*> addresses(tensors_.size());
    std::ranges::transform(tensors_, addresses.begin(), address_of);
    Invocation invocation = planner_(tensors_);
    const std::vector<size_t> inputs = overwritten_inputs(tensors_);
    if (!inputs.empty()) invocation = with_copies(planner_, tensors_, inputs, invocation.workspace_bytes);
    invocation_ = std::make_shared<const Invocation>(std::move(invocation));
    planned_addresses_ = std::move(addresses);
  }

  std::string_view name_;
  std::vector<Parameter> tensors_;
  Planner planner_;
  int ranks_;
  // An executor must not keep a rank in its group, or the peers would not learn that it has left.
  std::optional<std::weak_ptr<Rank>> rank_;
  std::mutex mutex_;
  std::shared_ptr<const Invocation> invocation_;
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

void FirstPhase::plan(std::initializer_list<Declared> tensors, Planner planner,
                      const std::optional<Group>& group) const {
  expect_on_chip(operation);
  const auto made = std::make_shared<Executor>(operation, tensors, std::move(planner), group);
  *executor = static_cast<aclOpExecutor*>(Executors::get().add(made));
  *workspace_size = made->workspace_bytes();
}

std::shared_ptr<const Invocation> take_invocation(aclOpExecutor* executor, int ranks) {
  const auto taken = live(Executors::get().remove(not_null(executor, "executor")));
  require(taken->ranks() == ranks, "executor was made for ", taken->ranks(), " ranks, but comm has ", ranks);
  return taken->invocation();
}

aclnnStatus second_phase(const char* operation, void* workspace, uint64_t size, aclOpExecutor* executor,
                         aclrtStream stream) {
  return aclnn_call(operation, [&] {
    const auto found = find_executor(executor);
    if (!found->repeatable()) live(Executors::get().remove(executor));
    found->queue(operation, workspace, size, stream);
  });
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
