// kernels/instructions.h, for nvcc.
#pragma once

#include "cuda/kernels/instructions.h"

namespace qfuse::cuda {

QFUSE_INSTRUCTION uint32_t thread_index() { return threadIdx.x; }
QFUSE_INSTRUCTION uint32_t block_threads() { return blockDim.x; }

QFUSE_INSTRUCTION std::byte* shared_memory() {
  extern __shared__ float4 dynamic_memory[];
  return reinterpret_cast<std::byte*>(dynamic_memory);
}

QFUSE_INSTRUCTION void barrier() { __syncthreads(); }

QFUSE_INSTRUCTION uint32_t shuffled(uint32_t word, int bits) { return __shfl_xor_sync(kWholeWarp, word, bits); }
QFUSE_INSTRUCTION uint32_t largest_in_warp(uint32_t word, uint32_t mask) { return __reduce_max_sync(mask, word); }

QFUSE_INSTRUCTION float float_of_half(uint16_t code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}

QFUSE_INSTRUCTION uint32_t two_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace qfuse::cuda
