#include "qfuse/context.h"

#include "api/state.h"
#include "core/cores.h"
#include "core/error.h"
#include "cpu/kernel_table.h"
#include "cuda/context.h"

namespace qfuse {
namespace detail {

ContextState::ContextState(const ContextOptions& options) : threads_(options.threads), device_(options.device) {
  require(threads_ >= 0 && threads_ <= kMaxThreads, "threads is ", threads_, ", but must be from 1 to ", kMaxThreads,
          ", or 0 for the default");
  if (device_.kind == Device::Kind::cuda) {
    gpu_ = std::make_unique<cuda::Context>(device_.index, options.stream);
  } else {
    require(device_ == Device{}, "device is ", device_, ", but must be cpu or a CUDA device");
    require(options.stream == nullptr, "stream is given, but only a CUDA device takes one");
  }
  cpu_ = std::make_unique<cpu::Context>(cpu::kernels_in_force(), 1, options.run_on_threads);
}

// A forked child has none of the pool's threads, so it can neither use nor join them. Nor does CUDA work there.
ContextState::~ContextState() {
  if (!process_.inherited()) return;
  std::ignore = cpu_.release();
  std::ignore = gpu_.release();
}

int ContextState::threads() const { return threads_ > 0 ? threads_ : thread_share(); }

ops::Processor ContextState::claim() {
  if (process_.inherited()) {
    require(!gpu_, "context is on ", device_, " and was made before a fork, but only its own process may use it");
    auto fresh = std::make_unique<cpu::Context>(cpu_->kernels(), 1);
    std::ignore = std::exchange(cpu_, std::move(fresh)).release();
    process_ = {};
    busy_ = false;
  }
  const int count = threads();
  require(!busy_.exchange(true, std::memory_order_acquire),
          "context is in use by another call, but serves one at a time");
  cpu_->set_threads(count);
  return {*cpu_, gpu_.get()};
}

ContextState& Access::state(const Context& context) {
  return *not_null(context.state_.get(), "context, which was moved from,");
}

}  // namespace detail

Context::Context(const ContextOptions& options) : state_(std::make_unique<detail::ContextState>(options)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

int Context::threads() const { return detail::Access::state(*this).threads(); }

}  // namespace qfuse
