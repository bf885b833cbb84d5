// The activation functions, on runs of fp32 values. All keep a NaN.
#include "cpu/isa/exponential.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

F32 relu(F32 x) { return x < 0.0F ? F32{} : x; }

F32 silu(F32 x) { return x / silu_divisor(silu_exponent(x)); }

// (1 + tanh(u)) / 2 is the sigmoid of 2u, which cancels nothing where u is negative.
F32 gelu_tanh(F32 x) {
  constexpr float kLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = 0.07135481627260025F;
  return x / (1.0F + exponential(x * multiply_add(x * x, splat(-kCubic), splat(-kLinear))));
}

// x * Phi(x) = relu(x) - |x| * Phi(-|x|), and the logarithm of that tail is nearly a parabola.
F32 gelu(F32 x) {
  // The minimax fit of log(2 Phi(-a)) / a for a up to 6, weighted by its effect on the result.
  constexpr float kLogTail[]{3.13182465e-07F, -6.07272908e-06F, 4.90457148e-05F, -0.000189080156F, -1.91339454e-06F,
                             0.00481488639F,  -0.0363498648F,   -0.318307022F,   -0.797884749F};
  const F32 size = as<F32>(magnitudes(x));
  const F32 tail = 0.5F * size * exponential(size * polynomial(size, kLogTail));
  return relu(x) - (size > 6.0F ? F32{} : tail);
}

template <F32 (*kFunction)(F32)>
[[gnu::flatten]] void activate(const ActivationRun& run) {
  for_each_vector(run.count, [run](auto at) {
    const auto biased = [at](const float* values, const float* bias) {
      return bias == nullptr ? load_bits<F32>(values, at) : load_bits<F32>(values, at) + load_bits<F32>(bias, at);
    };
    const F32 activated = kFunction(biased(run.values, run.bias));
    store_bits(run.factors == nullptr ? activated : activated * biased(run.factors, run.factor_bias), run.result, at);
  });
}

}  // namespace

void install_activations(Kernels& kernels) {
  kernels.activations = {activate<gelu>, activate<gelu_tanh>, activate<silu>, activate<relu>};
}

}  // namespace qfuse::cpu::QFUSE_TARGET
