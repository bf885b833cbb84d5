// The activation functions. Each is computed in fp32, within 4 ulp or 2^-22 of the exact function.
#pragma once

#include <cstdint>

namespace qfuse {

enum class ActivationFunction : uint8_t {
  gelu,       // x * Phi(x)
  gelu_tanh,  // x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))
  silu,       // x / (1 + exp(-x))
  relu,
};

}  // namespace qfuse
