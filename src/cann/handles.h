// The state behind the C API's handles.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/forks.h"

namespace qfuse::cann {

// This process's one State. It is never destroyed, since streams may run while the program exits. A forked child
// starts a new one, so it finds no lock held and no handle valid.
template <typename State>
State& process_wide() {
  struct Marked {
    ProcessMark process;
    State state;
    Marked* parents = nullptr;  // keeps leak checkers quiet
  };
  static constinit std::atomic<Marked*> current{nullptr};
  Marked* known = current;
  if (known == nullptr || known->process.inherited()) [[unlikely]] {
    auto fresh = std::make_unique<Marked>();
    fresh->parents = known;
    if (current.compare_exchange_strong(known, fresh.get())) known = fresh.release();
  }
  return known->state;
}

// A number dressed as a pointer, and never used twice, so a stale handle cannot name a newer object.
inline void* new_handle() {
  static constinit std::atomic<uintptr_t> last{0};
  return reinterpret_cast<void*>(last += alignof(std::max_align_t));  // NOLINT(performance-no-int-to-ptr)
}

template <typename Object>
class Registry {
 public:
  static Registry& get() { return process_wide<Registry>(); }

  void* add(std::shared_ptr<Object> object) {
    void* const handle = new_handle();
    const std::lock_guard lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  // These two give null for a handle that names nothing.
  std::shared_ptr<Object> find(const void* handle) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Object> remove(const void* handle) {
    const std::lock_guard lock(mutex_);
    const auto node = objects_.extract(handle);
    return node ? node.mapped() : nullptr;
  }

  // The oldest handle whose object matches, or null. Unlike all() it needs no memory, so tearing down cannot fail.
  template <typename Predicate>
  const void* find_if(const Predicate& matches) {
    const std::lock_guard lock(mutex_);
    for (const auto& [handle, object] : objects_) {
      if (matches(*object)) return handle;
    }
    return nullptr;
  }

  // In the order of making.
  std::vector<std::pair<const void*, std::shared_ptr<Object>>> all() {
    const std::lock_guard lock(mutex_);
    return {objects_.begin(), objects_.end()};
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<Object>> objects_;
};

}  // namespace qfuse::cann
