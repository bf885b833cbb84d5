// The int8 exchange's scales for samples of the partial results, and what they would clip.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "cpu/context.h"
#include "qfuse/calibration.h"

namespace qfuse::ops {

struct CalibrationProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Matrix> partials;  // of the scales' type
  Matrix partial_scales;
  Matrix sum_scales;
};

// The communicator is optional.
void choose_scales(cpu::Context& context, comm::Communicator* communicator, const CalibrationProblem& problem,
                   double headroom);
Clipping count_clipping(cpu::Context& context, comm::Communicator* communicator, const CalibrationProblem& problem);

}  // namespace qfuse::ops
