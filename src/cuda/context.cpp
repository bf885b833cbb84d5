#include "cuda/context.h"

#include <cassert>
#include <numeric>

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

void expect_no_capture(Queue& queue) {
  if (!queue.capture()) return;
  fail(ErrorCode::unavailable,
       "this call waits for the GPU, so it cannot be captured in a CUDA graph. Only operators on one rank can, and "
       "from C++ only if the context's option wait is false");
}

}  // namespace

void ScratchLayout::need(Scratch part, int64_t bytes) {
  int64_t& size = sizes_.at(static_cast<size_t>(part));
  size = std::max(size, round_up(bytes, kAllocationAlignment));
}

int64_t ScratchLayout::bytes() const { return std::reduce(sizes_.begin(), sizes_.end()); }

int64_t ScratchLayout::offset_of(Scratch part) const {
  assert(sizes_.at(static_cast<size_t>(part)) > 0);
  return std::reduce(sizes_.begin(), sizes_.begin() + static_cast<int>(part));
}

Context::Context(int gpu, std::optional<void*> stream)
    : driver_(cuda::driver()),
      gpu_(gpu),
      capability_(checked_capability(driver_, gpu)),
      queue_(driver_.open_queue(gpu, stream)),
      scratch_memory_(driver_, gpu, *queue_) {}

void Context::wait() const {
  expect_no_capture(*queue_);
  queue_->synchronize();
}

void Context::run(FunctionRef<void()> enqueue) const {
  expect_no_capture(*queue_);
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  queue_->synchronize();
  if (failure) std::rethrow_exception(failure);
}

void Context::reserve(int64_t bytes) {
  scratch_ = scratch_memory_.reserve(bytes);
  scratch_bytes_ = bytes;
}

std::byte* Context::scratch(const ScratchLayout& layout, Scratch part) const {
  assert(layout.bytes() <= scratch_bytes_);
  return scratch_ + layout.offset_of(part);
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
