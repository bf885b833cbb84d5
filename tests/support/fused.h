// The fused calls, beside the separate calls that they stand for.
#pragma once

#include "qfuse/fused.h"
#include "support/layers.h"

namespace support {

// A layer's operands in memory, as the case lays them out.
struct Operands {
  Operands(qfuse::Context& context, const MatmulCase& given, const Layer& layer, Tensors& tensors);

  qfuse::LinearInput x;
  qfuse::LinearWeight weight;
};

// All 0xFF. Codes of 4 bits cannot be scattered, and are padded instead.
qfuse::Quantized blank_tokens(Tensors& tensors, const Dims& shape, Scheme scheme, Layout layout);

enum class Residual { none, whole, own_rows, in_place };

struct NormCase {
  MatmulCase matmul;
  Scheme scheme = Scheme::int8;
  qfuse::Norm norm = qfuse::Norm::rms;
  Residual residual = Residual::whole;
  bool split_rows = false;
};

// Compares linear_add_norm_quant with linear and then add_norm_quant, bit for bit. All ranks must call.
void expect_as_two_calls(qfuse::Context& context, const NormCase& given, qfuse::Communicator* comm = nullptr);

}  // namespace support
