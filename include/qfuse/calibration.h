// Finds the int8 exchange's scales from samples of the partial results that will pass through it.
//
// `partials` holds one view for each rank whose samples the caller has: all of them, or with a communicator just
// this rank's. They have one shape (..., n) and the output's type, and their elements at one place add up to a sum.
// With a communicator every rank must make the call, and all get the same answer.
#pragma once

#include <span>

#include "qfuse/communicator.h"

namespace qfuse {

// Counts over all ranks. An element clips if its code would lie outside int8, or if it is not finite.
struct Clipping {
  int64_t partials = 0;
  int64_t clipped_partials = 0;
  int64_t sums = 0;
  int64_t clipped_sums = 0;
};

struct CalibrationOptions {
  // A column's range is this many times the largest finite size in its samples. Below 1 some of them clip.
  double headroom = 1;
  Communicator* comm = nullptr;
};

// Writes `scales`, and counts what they would clip in these samples.
[[gnu::visibility("default")]] Clipping calibrate(Context& context, std::span<const View> partials,
                                                  const ExchangeScales& scales, const CalibrationOptions& options = {});

// Only counts. Give it other samples than those calibrated on, to learn whether the headroom is enough.
[[gnu::visibility("default")]] Clipping count_clipping(Context& context, std::span<const View> partials,
                                                       const ExchangeScales& scales, Communicator* comm = nullptr);

}  // namespace qfuse
