// A linear layer together with the step that quantizes its result for the next one. With these two, all that lies
// between a transformer's attentions takes four calls. docs/fused_calls.md has the arithmetic.
//
// x and the weight go together as in linear.h. The result is as a norm's: no scale covers more than a row, and the
// codes are not int4. qfuse::allocate makes one. Both calls need a context on the CPU.
#pragma once

#include <variant>

#include "qfuse/linear.h"
#include "qfuse/norm.h"

namespace qfuse {

using LinearInput = std::variant<Quantized, View>;  // a View holds bfloat16 values
using LinearWeight = std::variant<Quantized, Packed>;

// Each function is computed in float32, within 4 ulp or 2^-22. Later versions may add others.
enum class Activation : uint8_t {
  // For a weight of 2n rows: the gate's, and then the up projection's. The result is function(gate) * up.
  swiglu,
  geglu,
  geglu_tanh,
  // For a weight of n rows.
  gelu,
  gelu_tanh,
  silu,
  relu,
};

struct LinearActOptions {
  Activation activation = Activation::swiglu;
  std::optional<View> bias{};  // one for each row of the weight; float32, float16 or bfloat16
};

// result = quantize(activation(x * weight^T + bias)), of shape (..., n). Nothing is rounded to 16 bits on the way.
[[gnu::visibility("default")]] void linear_act_quant(Context& context, const LinearInput& x, const LinearWeight& weight,
                                                     const Quantized& result, const LinearActOptions& options = {});

// All but the bias have gamma's type: float32, float16 or bfloat16. The layer's output is rounded to it.
struct LinearNormInputs {
  LinearInput x;
  LinearWeight weight;
  View gamma;                      // (n)
  std::optional<View> beta{};      // (n)
  std::optional<View> residual{};  // like the result; with split_rows it may instead be like the sum
  std::optional<View> bias{};      // (n); it counts once
};

struct LinearNormOutputs {
  Quantized quantized;
  // The output plus the residual, and it may be the very view given as that. It has the result's shape, or with
  // split_rows (this rank's rows, n).
  std::optional<View> sum{};
};

struct LinearNormOptions {
  Norm norm = Norm::rms;
  double epsilon = 1e-5;  // above 0

  // As in LinearOptions.
  Communicator* comm = nullptr;
  Exchange exchange = Exchange::plain;
  std::optional<ExchangeScales> exchange_scales{};

  // Each rank adds, normalizes and quantizes only its own rows, and their codes travel back in place of floats. Every
  // rank still gets all the codes, with the same bits, if all give the same gamma, beta and bias.
  bool split_rows = false;
};

// The bits of linear, followed by add_norm_quant.
[[gnu::visibility("default")]] void linear_add_norm_quant(Context& context, const LinearNormInputs& inputs,
                                                          const LinearNormOutputs& outputs,
                                                          const LinearNormOptions& options = {});

struct RowRange {
  int64_t first;
  int64_t count;
};

// The rows that a rank owns with split_rows, counted through all of x's dimensions but the last. It may have none.
[[gnu::visibility("default")]] RowRange own_rows(int64_t rows, int rank, int ranks);

}  // namespace qfuse
