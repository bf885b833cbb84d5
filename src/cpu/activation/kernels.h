// What the activation functions ask of an instruction set. Each call covers a run of one row.
#pragma once

#include <array>

#include "problem/activation.h"

namespace qfuse::cpu {

// result = function(values + bias) * (factors + factor_bias). The result may be any of the inputs.
struct ActivationRun {
  const float* values;
  const float* bias;         // optional
  const float* factors;      // optional; a gated unit's up projection
  const float* factor_bias;  // optional
  int64_t count;
  float* result;
};

// By ActivationFunction.
using ActivationKernels = std::array<void (*)(const ActivationRun&), 4>;

}  // namespace qfuse::cpu
