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

// Values that are finish(at, start(at)).
template <typename Start, typename Finish>
struct Staged {
  Start start;
  Finish finish;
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
    in_two_stages(
        whole, [&](int64_t first, Step& step) { read_step(values.start, first, step); },
        [&](int64_t first, const Step& started) {
          Step step;
          read_step([&](auto at) { return values.finish(at, started[(at.first - first) / kLanes]); }, first, step);
          fetch_and_take(first, step);
        });
    for_each_vector(count - whole, [&](auto at) {
      at.first += whole;
      take_vector(at, values.finish(at, values.start(at)));
    });
  } else {
    in_steps(count, values, fetch_and_take, take_vector);
  }
}

}  // namespace qfuse::cpu::QFUSE_TARGET
