#include "cuda/context.h"

#include "core/error.h"

namespace qfuse::cuda {
namespace {

int checked_capability(Driver& driver, int gpu) {
  constexpr int kAmpere = 80;
  const int count = driver.gpu_count();
  require(gpu >= 0 && gpu < count, "device is cuda:", gpu, ", but its index must be from 0 to ", count - 1);
  const int capability = driver.capability(gpu);
  if (capability < kAmpere) {
    fail(ErrorCode::unavailable, "GPU ", gpu, " has compute capability ", capability / 10, ".", capability % 10,
         ", but the CUDA back end needs 8.0 or later");
  }
  return capability;
}

}  // namespace

Context::Context(int gpu, std::optional<void*> stream)
    : driver_(cuda::driver()),
      gpu_(gpu),
      capability_(checked_capability(driver_, gpu)),
      queue_(driver_.open_queue(gpu, stream)) {}

void Context::run(FunctionRef<void()> enqueue) const {
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  queue_->synchronize();
  if (failure) std::rethrow_exception(failure);
}

std::byte* Context::scratch(Scratch part, int64_t bytes) {
  Part& kept = scratch_.at(static_cast<size_t>(part));
  if (bytes > kept.bytes) {
    queue_->synchronize();  // Queued work may still use the old memory.
    kept = {};
    kept = {driver_.allocate(gpu_, bytes), bytes};
  }
  return kept.memory.get();
}

std::shared_ptr<Mailbox> Context::mailbox(int64_t bytes) {
  if (!mailbox_ || bytes > mailbox_->bytes) {
    discard_mailbox();
    mailbox_ = std::make_shared<Mailbox>(
        Mailbox{driver_.allocate(gpu_, bytes), bytes, driver_.make_event(gpu_), driver_.make_event(gpu_)});
  }
  return mailbox_;
}

}  // namespace qfuse::cuda
