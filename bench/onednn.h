// oneDNN at its best: weights reordered ahead of time, and all set-up outside the timing.
#pragma once

#include "layer.h"
#include "rounds.h"

namespace bench {

enum class PeerType { int8, bf16, fp32 };

// `wanted`, or fp32 on a CPU where oneDNN cannot do it: its int8 saturates without VNNI, and its bf16 needs AVX-512.
PeerType usable(PeerType wanted);
std::string name_of(PeerType type);

// A layer's product, checked. For int8 the layer must be int8. The result goes to `fp32_output` if there is one.
Work onednn_matmul(const Layer& layer, PeerType type, float* fp32_output = nullptr);

Work onednn_cast(const Memory& fp32, const Memory& bf16);

// An add, and then a layer norm to int8 with one scale. The tensors are bf16, but for gamma and beta in fp32.
struct NormOperands {
  int64_t rows, width;
  Memory x, residual, sum, codes;
  std::vector<float> gamma, beta;
  float scale;
};
// For fp32 it works on wider copies of x, residual and sum.
Work onednn_norm(NormOperands& operands, PeerType type);

}  // namespace bench
