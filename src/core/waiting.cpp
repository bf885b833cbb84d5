#include "core/waiting.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "core/sizes.h"

namespace qfuse {
namespace {

using namespace std::chrono_literals;

// A peer on another core answers within the first span. In the second the core is offered to others between looks,
// since where ranks outnumber cores the peer may be waiting for this very one.
constexpr auto kBusySpin = 2us;
constexpr auto kYieldingSpin = 60us;

thread_local ReadAhead* served_read_ahead = nullptr;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool spin(FunctionRef<bool()> condition) {
  while (served_read_ahead != nullptr && served_read_ahead->fetch_some()) {
    if (condition()) return true;
  }
  const auto start = Clock::now();
  for (auto spent = Clock::duration::zero(); spent < kYieldingSpin; spent = Clock::now() - start) {
    if (spent < kBusySpin) {
      relax();
    } else {
      sched_yield();
    }
    if (condition()) return true;
  }
  return false;
}

void sleep_while_equal(std::atomic<uint32_t>& word, uint32_t value, Clock::time_point deadline) {
  const int64_t nanoseconds = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
  const timespec until{.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, deadline == kNever ? nullptr : &until, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

}  // namespace

Clock::time_point deadline_after(Seconds span) {
  constexpr auto kCentury = std::chrono::years(100);
  return span < kCentury ? Clock::now() + std::chrono::duration_cast<Clock::duration>(span) : kNever;
}

ReadAhead::Scope::Scope(ReadAhead& ahead) : outer_(std::exchange(served_read_ahead, &ahead)) {}

ReadAhead::Scope::~Scope() { served_read_ahead = outer_; }

void ReadAhead::aim_at(const std::byte* start, int64_t bytes) {
  // More would push the first of it out of a core's own cache, and keep a waiting thread from yielding for too long.
  constexpr int64_t kMostBytes = kMiB;
  end_ = 0;
  next_ = reinterpret_cast<intptr_t>(start);
  end_ = reinterpret_cast<intptr_t>(start) + std::min(bytes, kMostBytes);
}

bool ReadAhead::fetch_some() {
  constexpr int64_t kShareBytes = 16 * kKiB;
  // A core drops the prefetches that find its queue full, so it pauses after each few.
  constexpr int64_t kBurstBytes = 8 * kCacheLine;
  if (next_ >= end_) return false;
  const intptr_t start = next_.fetch_add(kShareBytes);
  for (int64_t byte = 0; byte < kShareBytes; byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + byte));  // NOLINT(performance-no-int-to-ptr)
    if (byte % kBurstBytes == 0) relax();
  }
  return true;
}

bool Signal::wait(FunctionRef<bool()> condition, Clock::time_point deadline) {
  if (condition() || spin(condition)) return true;
  ++sleepers_;
  bool holds = false;
  while (true) {
    const uint32_t seen = epoch_;
    holds = condition();
    if (holds || Clock::now() >= deadline) break;
    sleep_while_equal(epoch_, seen, deadline);
  }
  --sleepers_;
  return holds;
}

void Signal::notify() {
  if (sleepers_ == 0) return;
  ++epoch_;
  syscall(SYS_futex, &epoch_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace qfuse
