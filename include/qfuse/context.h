// The threads, scratch memory and device on which the operators run.
//
// Every function that takes a context returns when its work is done, unless `wait` is off. It checks all its arguments
// first, so a call that throws for a bad one has written nothing. Results do not depend on the thread count, nor on
// the caller's rounding or flush-to-zero modes.
#pragma once

#include <functional>
#include <memory>

#include "qfuse/view.h"

namespace qfuse {
namespace detail {
struct Access;
class ContextState;
}  // namespace detail

struct ContextOptions {
  // From 1 to 1024, the caller's included. 0 means QFUSE_THREADS, or else the physical cores that affinity and the
  // cgroup quota allow, divided among the ranks that this process's communicators have on the host.
  int threads = 0;
  // All views given with this context must be on it. docs/cuda.md says what differs on a GPU.
  Device device{};
  // For a CUDA device, the cudaStream_t on which work is queued; null is the default stream. It must outlive the calls.
  void* stream = nullptr;
  // Lends the context another library's threads, so that two pools do not compete for the cores. It must run `body` on
  // the calling thread and, at the same time, on up to `threads` - 1 others, and return when all have returned. Further
  // runs of `body` do nothing. A forked child does not use it.
  std::function<void(int threads, const std::function<void()>& body)> run_on_threads{};
  // If false, a call on a CUDA device that involves no other rank only queues its work, and can be captured in a CUDA
  // graph. Its tensors must then last until the stream has done that work. The CPU ignores it.
  bool wait = true;
};

// A context serves one thread at a time, and contexts share nothing. Keep one for many calls: its threads start at
// first use and sleep while idle. On the CPU it keeps working in a forked child.
class [[gnu::visibility("default")]] Context {
 public:
  explicit Context(const ContextOptions& options = {});
  Context(Context && other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  // The most threads that a call would use now.
  [[nodiscard]] int threads() const;

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::ContextState> state_;
};

}  // namespace qfuse
