// How long a rank waits for its peers, and whom it tells meanwhile.
#pragma once

#include <functional>

#include "core/waiting.h"

namespace qfuse::comm {

class Patience {
 public:
  // `while_waiting` is optional, and may throw to end a wait.
  Patience(Seconds timeout, std::function<void()> while_waiting)
      : timeout_(timeout), while_waiting_(std::move(while_waiting)) {}

  [[nodiscard]] Seconds timeout() const { return timeout_; }

  // One wait. Its owner calls pulse() at any pace, but sleeps no later than wake_time().
  class Wait {
   public:
    explicit Wait(const Patience& patience) : patience_(patience) {}

    [[nodiscard]] Clock::time_point wake_time() const { return std::min(deadline_, next_pulse_); }
    [[nodiscard]] bool is_over() const { return Clock::now() >= deadline_; }

    void pulse() {
      if (Clock::now() < next_pulse_) return;
      patience_.while_waiting_();
      next_pulse_ = Clock::now() + kPulseInterval;
    }

   private:
    static constexpr auto kPulseInterval = std::chrono::milliseconds(100);

    const Patience& patience_;
    Clock::time_point deadline_ = deadline_after(patience_.timeout_);
    Clock::time_point next_pulse_ = patience_.while_waiting_ ? Clock::now() + kPulseInterval : kNever;
  };

 private:
  Seconds timeout_;
  std::function<void()> while_waiting_;
};

struct GroupPatience {
  Patience joining;
  Patience calls;
};

}  // namespace qfuse::comm
