// A context, and the frame that every call runs in.
#include "qfuse/context.h"

#include <cfenv>

#include "api/call.h"
#include "core/cores.h"
#include "core/error.h"
#include "devices/devices.h"

namespace qfuse {
namespace detail {

ContextState::ContextState(const ContextOptions& options) : threads_(options.threads) {
  require(threads_ >= 0 && threads_ <= kMaxThreads, "threads is ", threads_, ", but must be from 1 to ", kMaxThreads,
          ", or 0 for the default");
  engine_ = devices::backend_for(options.device.kind)
                .open({options.device, options.stream, options.run_on_threads, options.wait});
}

// A forked child has none of the pool's threads, so it can neither use nor join them. Nor does CUDA work there.
ContextState::~ContextState() {
  if (process_.inherited()) std::ignore = engine_.release();
}

int ContextState::threads() const { return threads_ > 0 ? threads_ : thread_share(); }

backend::Engine& ContextState::claim() {
  if (process_.inherited()) {
    std::ignore = std::exchange(engine_, engine_->reopen_after_fork()).release();
    process_ = {};
    busy_ = false;
  }
  const int count = threads();
  require(!busy_.exchange(true, std::memory_order_acquire),
          "context is in use by another call, but serves one at a time");
  engine_->set_threads(count);
  return *engine_;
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

namespace qfuse::api {
namespace {

template <typename Action>
class AtEnd {
 public:
  explicit AtEnd(Action action) : action_(action) {}
  AtEnd(const AtEnd&) = delete;
  AtEnd& operator=(const AtEnd&) = delete;
  ~AtEnd() { action_(); }

 private:
  Action action_;
};

}  // namespace

void run_call(Context& context, FunctionRef<void(backend::Engine&)> body) {
  detail::ContextState& state = detail::Access::state(context);
  backend::Engine& engine = state.claim();
  femode_t callers_modes;
  fegetmode(&callers_modes);
  fesetmode(FE_DFL_MODE);
  const AtEnd restore([&] {
    fesetmode(&callers_modes);
    state.release();
  });
  body(engine);
}

void run_call(Context& context, Communicator* comm, FunctionRef<void(backend::Engine&, comm::Communicator*)> body) {
  if (comm == nullptr) return run_call(context, [&](backend::Engine& engine) { body(engine, nullptr); });
  detail::CommunicatorState& state = detail::Access::state(*comm);
  // Released only after the group has failed, so that no other thread's call can take the place of this one.
  const bool claimed = !state.busy.exchange(true);
  const AtEnd release([&] {
    if (claimed) state.busy = false;
  });
  try {
    require(claimed, "comm is in use by another call, but serves one at a time");
    run_call(context, [&](backend::Engine& engine) { body(engine, state.group.get()); });
  } catch (const std::exception& error) {
    state.group->abandon(error.what());
    throw;
  } catch (...) {
    state.group->abandon(comm::kUnknownException);
    throw;
  }
}

}  // namespace qfuse::api
