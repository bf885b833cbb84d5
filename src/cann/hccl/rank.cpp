#include "cann/hccl/rank.h"

#include <charconv>

#include "cann/handles.h"
#include "core/error.h"

namespace qfuse::cann {
namespace {

constexpr std::string_view kNamePrefix = "qfuse_group_";

}  // namespace

void Rank::queue(Stream& stream, Work work) {
  const int threads = thread_share();
  // Held over the push, or two threads could put their turns on one stream in the wrong order.
  const std::lock_guard lock(queue_mutex_);
  const uint64_t turn = turns_given_;
  stream.push({.run =
                   [self = shared_from_this(), turn, threads, work = std::move(work)](backend::Engine& engine) {
                     engine.set_threads(threads);
                     self->in_turn(turn, [&] { self->run(work, engine); });
                   },
               // The task's `run` keeps this rank alive.
               .drop =
                   [this, turn](const std::exception& cause) {
                     in_turn(turn,
                             [&] { communicator_->abandon("earlier work on its stream failed: ", cause.what()); });
                   }});
  ++turns_given_;
}

// Work can fail before it reaches the communicator, as for want of scratch memory. The peers must not wait for it.
void Rank::run(const Work& work, backend::Engine& engine) {
  try {
    work(engine, *communicator_);
  } catch (const std::exception& error) {
    communicator_->abandon(error.what());
    throw;
  }
}

void Rank::in_turn(uint64_t turn, FunctionRef<void()> body) {
  turn_ended_.wait([&] { return turns_over_ == turn; });
  std::exception_ptr failure;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  ++turns_over_;
  turn_ended_.notify();
  if (failure) std::rethrow_exception(failure);
}

std::shared_ptr<Rank> find_rank(HcclComm handle) {
  auto rank = Registry<Rank>::get().find(not_null(handle, "comm"));
  require(rank != nullptr, "comm was destroyed, or was not made by this process");
  return rank;
}

std::string group_name(HcclComm handle) { return cat(kNamePrefix, reinterpret_cast<uintptr_t>(handle)); }

std::shared_ptr<Rank> rank_named(std::string_view group) {
  if (!group.starts_with(kNamePrefix)) return nullptr;
  uintptr_t handle = 0;
  if (std::from_chars(group.begin() + kNamePrefix.size(), group.end(), handle).ptr != group.end()) return nullptr;
  return Registry<Rank>::get().find(reinterpret_cast<void*>(handle));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace qfuse::cann
