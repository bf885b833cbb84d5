// What the drivers ask of an instruction set. Kernels keep no state, allocate nothing, and touch only the elements
// that they are given. Pointers to a caller's tensors need no alignment; a null one means that the input is absent.
#pragma once

#include <array>
#include <string>

#include "cpu/activation/kernels.h"
#include "cpu/attention/kernels.h"
#include "cpu/epilogue/kernels.h"
#include "cpu/exchange/kernels.h"
#include "cpu/matmul/kernels.h"
#include "cpu/norm/kernels.h"
#include "cpu/quantize/kernels.h"
#include "cpu/rows/kernels.h"

namespace qfuse::cpu {

struct Kernels {
  std::string name;
  ByFloatType<NormKernels> norm;  // by the type of the inputs

  ByFloatType<void (*)(const std::byte* elements, int64_t count, float* values)> to_floats;
  ByFloatType<void (*)(const float* values, int64_t count, std::byte* elements)> from_floats;
  // max|value|, which is not finite if some value is not.
  float (*largest)(const float* values, int64_t count);
  // Multiplies each whole 32 values by the normalized Hadamard matrix, which is its own inverse.
  void (*rotate)(float* values, int64_t count);
  ByType<Quantizer> quantizers;
  RowKernels rows;

  MatmulKernels matmuls;
  ActivationKernels activations;
  AttentionKernels attention;

  void (*copy_past_caches)(const std::byte* source, int64_t bytes, std::byte* target);
  void (*finish_stores)();  // makes those that went past the caches visible to other threads

  ByFloatType<EpilogueKernels> epilogues;           // by the type of the output
  std::array<ByFloatType<CodecKernels>, 4> codecs;  // by ExchangeKind and the type of the output
  std::array<ByFloatType<Combine*>, 4> reductions;  // by Reduction
};

}  // namespace qfuse::cpu
