// How the passes over rows walk a run.
#pragma once

#include "cpu/norm/kernels/steps.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Integers>
Integers greater(Integers a, Integers b) {
  return a > b ? a : b;
}

// Returns `body.operator()<type>()` for a layer float.
template <typename Body>
auto with_float_type(DataType type, const Body& body) {
  if (type == DataType::bfloat16) return body.template operator()<DataType::bfloat16>();
  if (type == DataType::float16) return body.template operator()<DataType::float16>();
  return body.template operator()<DataType::float32>();
}

[[gnu::always_inline]] inline void fetch_ahead(const RowTraffic& ahead, int64_t first) {
  ahead.wide_inputs ? fetch_step<DataType::float32>(ahead.traffic, first, ahead.every_line)
                    : fetch_step<DataType::float16>(ahead.traffic, first, ahead.every_line);
}

// Calls `start(first, step)` and then `finish(first, step)` for each of the whole steps that `count` is. One step
// starts before the last finishes, since a core looks too short a way ahead to overlap such long chains by itself.
template <typename Start, typename Finish>
void in_two_stages(int64_t count, const Start& start, const Finish& finish) {
  constexpr int64_t kStep = kStepVectors * kLanes;
  if (count == 0) return;
  Step next;
  start(0, next);
  for (int64_t first = 0; first < count; first += kStep) {
    const Step step{next[0], next[1], next[2], next[3]};
    start(first + kStep < count ? first + kStep : first, next);
    finish(first, step);
  }
}

// Values that are finish(at, middle(start(at))), whose chain is longer still.
template <typename Start, typename Middle, typename Finish>
struct Staged {
  Start start;
  Middle middle;
  Finish finish;

  // Calls `take(first, step)` for each of the whole steps that `count` is. Meanwhile the next three are under way.
  void in_steps(int64_t count, const auto& take) const {
    constexpr int64_t kStep = kStepVectors * kLanes;
    if (count == 0) return;
    Step started;
    Step halfway;
    Step finished;
    const auto at_most_last = [last = count - kStep](int64_t first) { return first < last ? first : last; };
    const auto advance = [&](int64_t next_start) {
      unrolled<kStepVectors>([&](int part) { halfway[part] = middle(started[part]); });
      read_step(start, at_most_last(next_start), started);
    };
    const auto complete = [&](int64_t first) {
      unrolled<kStepVectors>(
          [&](int part) { finished[part] = finish(WholeVector{first + part * kLanes}, halfway[part]); });
    };
    read_step(start, 0, started);
    advance(kStep);
    complete(0);
    advance(2 * kStep);
    for (int64_t first = 0;; first += kStep) {
      take(first, finished);
      if (first + kStep == count) return;
      complete(first + kStep);
      advance(first + 3 * kStep);
    }
  }
};

// As in_steps(), and fetches the upcoming runs meanwhile.
template <typename Values, typename TakeStep, typename TakeVector>
void sweep(int64_t count, const RowTraffic& ahead, const Values& values, const TakeStep& take_step,
           const TakeVector& take_vector) {
  const auto fetch_and_take = [&](int64_t first, const Step& step) {
    fetch_ahead(ahead, first);
    take_step(first, step);
  };
  if constexpr (requires { values.start; }) {
    const int64_t whole = count / (kStepVectors * kLanes) * (kStepVectors * kLanes);
    values.in_steps(whole, fetch_and_take);
    for_each_vector(count - whole, [&](auto at) {
      at.first += whole;
      take_vector(at, values.finish(at, values.middle(values.start(at))));
    });
  } else {
    in_steps(count, values, fetch_and_take, take_vector);
  }
}

}  // namespace qfuse::cpu::QFUSE_TARGET
