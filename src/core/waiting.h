// Waiting that spins for microseconds and then sleeps, so that hand-overs are quick and an idle program is idle.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "core/function_ref.h"

namespace qfuse {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Clock::time_point kNever = Clock::time_point::max();

// kNever for a span too long for the clock.
Clock::time_point deadline_after(Seconds span);

// Memory that will be needed soon. Threads fetch it while they wait, so that the memory bus does not idle with them.
class ReadAhead {
 public:
  // For as long as it lives, the waits of this thread serve `ahead`.
  class Scope {
   public:
    explicit Scope(ReadAhead& ahead);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ReadAhead* outer_;
  };

  // Replaces the earlier aim. The memory is never loaded from, so it may be freed at any time.
  void aim_at(const std::byte* start, int64_t bytes);
  // Takes about a microsecond. False if nothing is left.
  bool fetch_some();

 private:
  std::atomic<intptr_t> next_{0};
  std::atomic<intptr_t> end_{0};
};

// Lets threads sleep until a condition holds. It works across processes when it lies in shared memory, where zeroed
// bytes are a valid Signal. The condition must read, and its makers write, with sequentially consistent atomics.
class Signal {
 public:
  // False if the deadline came first.
  bool wait(FunctionRef<bool()> condition, Clock::time_point deadline = kNever);
  // Call after making a condition true. It costs one load while nobody sleeps.
  void notify();
  // Spares a caller the work of finding out whether a condition has become true.
  [[nodiscard]] bool has_sleepers() const { return sleepers_ != 0; }

 private:
  std::atomic<uint32_t> epoch_{0};
  std::atomic<uint32_t> sleepers_{0};
};

}  // namespace qfuse
