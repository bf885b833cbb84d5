// The activation functions in double precision.
#pragma once

#include <cmath>
#include <numbers>

namespace reference {

inline double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
inline double silu(double x) { return x / (1 + std::exp(-x)); }
inline double relu(double x) { return x < 0 ? 0 : x; }

inline double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// How far fp32 kernels may be from a value of one of these: 4 ulp, or 2^-22.
inline double activation_bound(double exact) {
  return std::fmax(exact == 0 ? 0 : std::ldexp(4.0, std::ilogb(exact) - 23), 0x1p-22);
}

}  // namespace reference
