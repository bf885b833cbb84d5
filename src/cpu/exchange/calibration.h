// Calibration on the CPU. It runs once for a model, so it follows the int8 exchange's arithmetic element by element.
#pragma once

#include "backend/engine.h"
#include "cpu/kernels.h"

namespace qfuse::cpu {

class Calibrator final : public backend::Calibrator {
 public:
  // The ranks' samples are reduced on `engine`.
  Calibrator(backend::Engine& engine, const Kernels& kernels) : engine_(engine), kernels_(kernels) {}

  void choose_scales(const CalibrationProblem& problem, double headroom, comm::Communicator* communicator) override;
  Clipping count_clipping(const CalibrationProblem& problem, comm::Communicator* communicator) override;

 private:
  backend::Engine& engine_;
  const Kernels& kernels_;
};

}  // namespace qfuse::cpu
