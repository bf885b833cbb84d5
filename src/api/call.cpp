#include "api/call.h"

#include <cfenv>

#include "api/state.h"
#include "core/error.h"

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

void run_call(Context& context, FunctionRef<void(const ops::Processor&)> body) {
  detail::ContextState& state = detail::Access::state(context);
  const ops::Processor processor = state.claim();
  femode_t callers_modes;
  fegetmode(&callers_modes);
  fesetmode(FE_DFL_MODE);
  const AtEnd restore([&] {
    fesetmode(&callers_modes);
    state.release();
  });
  body(processor);
}

void run_call(Context& context, Communicator* comm,
              FunctionRef<void(const ops::Processor&, comm::Communicator*)> body) {
  if (comm == nullptr) return run_call(context, [&](const ops::Processor& processor) { body(processor, nullptr); });
  detail::CommunicatorState& state = detail::Access::state(*comm);
  // Released only after the group has failed, so that no other thread's call can take the place of this one.
  const bool claimed = !state.busy.exchange(true);
  const AtEnd release([&] {
    if (claimed) state.busy = false;
  });
  try {
    require(claimed, "comm is in use by another call, but serves one at a time");
    run_call(context, [&](const ops::Processor& processor) { body(processor, state.group.get()); });
  } catch (const std::exception& error) {
    state.group->abandon(error.what());
    throw;
  } catch (...) {
    state.group->abandon(comm::kUnknownException);
    throw;
  }
}

}  // namespace qfuse::api
