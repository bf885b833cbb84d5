// How the passes over rows walk a run.
#pragma once

#include "cpu/norm/kernels/steps.h"

namespace qfuse::cpu::QFUSE_TARGET {

template <typename Integers>
Integers greater(Integers a, Integers b) {
  return a > b ? a : b;
}
inline I32 lesser(I32 a, I32 b) { return a < b ? a : b; }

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

// As in_steps(), and fetches the upcoming runs meanwhile.
template <typename Values, typename TakeStep, typename TakeVector>
void sweep(int64_t count, const RowTraffic& ahead, const Values& values, const TakeStep& take_step,
           const TakeVector& take_vector) {
  in_steps(
      count, values,
      [&](int64_t first, const Step& step) {
        fetch_ahead(ahead, first);
        take_step(first, step);
      },
      take_vector);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
