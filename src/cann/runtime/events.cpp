// Events: points in a stream's work that threads and other streams can wait for.
#include "cann/handles.h"
#include "cann/runtime/devices.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

// One recording. Whoever waits keeps it, so recording the event again does not move an earlier wait.
class Mark {
 public:
  void reach() {
    time_ = Clock::now();
    reached_ = true;
    signal_.notify();
  }
  // A device's own clock is finer than the host's view of it.
  void reach_on(backend::Engine& engine) try {
    event_ = engine.mark_time();
    device_ = engine.device();
    reach();
  } catch (...) {
    reach();
    throw;
  }
  void wait() {
    signal_.wait([&] { return reached(); });
  }
  [[nodiscard]] bool reached() const { return reached_; }
  [[nodiscard]] float milliseconds_since(const Mark& start) const {
    if (event_ && start.event_ && device_ == start.device_) return event_->milliseconds_since(*start.event_);
    return std::chrono::duration<float, std::milli>(time_ - start.time_).count();
  }

 private:
  Clock::time_point time_;
  Device device_;
  std::unique_ptr<backend::Event> event_;
  std::atomic<bool> reached_{false};
  Signal signal_;
};

struct Event {
  std::mutex mutex;
  std::shared_ptr<Mark> latest;
};

std::shared_ptr<Event> find_event(aclrtEvent handle, std::string_view name) {
  auto event = Registry<Event>::get().find(not_null(handle, name));
  if (!event) refuse_handle(name);
  return event;
}

// Null for an event that was never recorded, which counts as complete.
std::shared_ptr<Mark> latest_mark(aclrtEvent handle, std::string_view name = "event") {
  const auto event = find_event(handle, name);
  const std::lock_guard lock(event->mutex);
  return event->latest;
}

std::shared_ptr<Mark> reached_mark(aclrtEvent handle, std::string_view name) {
  auto mark = latest_mark(handle, name);
  if (mark && mark->reached()) return mark;
  throw RuntimeError(ACL_ERROR_RT_PARAM_INVALID, name, " has no time yet; record it and then synchronize");
}

}  // namespace

aclError aclrtCreateEvent(aclrtEvent* event) {
  return acl_call(__func__, [&] {
    not_null(event, "event");
    current_context();
    *event = Registry<Event>::get().add(std::make_shared<Event>());
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return acl_call(__func__, [&] {
    if (!Registry<Event>::get().remove(not_null(event, "event"))) refuse_handle("event");
  });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return acl_call(__func__, [&] {
    const auto recorded = find_event(event, "event");
    const auto mark = std::make_shared<Mark>();
    const auto reach = [mark](backend::Engine& engine) { mark->reach_on(engine); };
    find_stream(stream)->push({.run = reach, .drop = [mark](const std::exception& /*cause*/) { mark->reach(); }});
    const std::lock_guard lock(recorded->mutex);
    recorded->latest = mark;
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return acl_call(__func__, [&] {
    const auto mark = latest_mark(event);
    const auto waiter = find_stream(stream);
    if (mark) waiter->push({.run = [mark](backend::Engine& /*engine*/) { mark->wait(); }});
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return acl_call(__func__, [&] {
    if (const auto mark = latest_mark(event)) mark->wait();
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return acl_call(__func__, [&] {
    not_null(status, "status");
    const auto mark = latest_mark(event);
    *status = !mark || mark->reached() ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent startEvent, aclrtEvent endEvent) {
  return acl_call(__func__, [&] {
    not_null(ms, "ms");
    const auto start = reached_mark(startEvent, "startEvent");
    *ms = reached_mark(endEvent, "endEvent")->milliseconds_since(*start);
  });
}
