// A back end is one kind of device: the CPU, or CUDA's GPUs. This is the part of it that belongs to the whole process:
// its devices and their memory. Operators run on an Engine, which it opens; see engine.h.
//
// Any thread may call these functions. Failures throw Error, or std::bad_alloc.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "qfuse/view.h"

namespace qfuse::backend {

class Engine;

// Aligned to a cache line at least.
using Memory = std::shared_ptr<std::byte>;

struct MemoryUse {
  size_t free;
  size_t total;
};

// For classes that are used through a pointer to their base, and never copied.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

// A point in a device's work, on that device's own clock.
class Event : public Interface {
 public:
  // For two events of one device that have both been reached.
  [[nodiscard]] virtual float milliseconds_since(const Event& start) const = 0;
};

struct EngineOptions {
  Device device;
  // The caller's stream, in which null is the default one. Without it, a device that has streams makes a new one.
  std::optional<void*> stream{};
  // As in ContextOptions.
  std::function<void(int threads, const std::function<void()>& body)> run_on_threads{};
  bool wait = true;
};

// An `index` is that of a Device.
class Backend : public Interface {
 public:
  // At least 1. If there is no device, it throws an Error that says why.
  [[nodiscard]] virtual int device_count() const = 0;
  // Refuses options that do not suit this back end, and a device that is not there.
  [[nodiscard]] virtual std::unique_ptr<Engine> open(const EngineOptions& options) const = 0;

  // Whether each device has memory of its own, or all share the host's heap.
  [[nodiscard]] virtual bool has_own_memory() const = 0;
  [[nodiscard]] virtual Memory allocate(int index, int64_t bytes) const = 0;
  // Memory that both the host and the device can use.
  [[nodiscard]] virtual Memory allocate_shared(int index, int64_t bytes) const = 0;
  [[nodiscard]] virtual MemoryUse memory_use(int index) const = 0;

  // The device in whose own memory an address lies, if any.
  [[nodiscard]] virtual std::optional<int> holder_of(const void* address) const = 0;
  // Refuses an argument that the device cannot use, or without an index one that no device can. The doors ask before
  // they queue work, since on a GPU one fault ends all work in the process.
  virtual void expect_in_reach(const void* address, std::string_view name, std::optional<int> index) const = 0;

  // These take any kind of memory, wait for no engine, and return when they are done.
  virtual void copy(void* to, const void* from, int64_t bytes) const = 0;
  virtual void fill(void* to, int value, int64_t bytes) const = 0;
};

}  // namespace qfuse::backend
