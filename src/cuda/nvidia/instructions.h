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
template <int kBits>
QFUSE_INSTRUCTION float shuffled(float value) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "n"(kBits));
  return other;
}

QFUSE_INSTRUCTION uint32_t largest_in_warp(uint32_t word, uint32_t mask) { return __reduce_max_sync(mask, word); }

QFUSE_INSTRUCTION float float_of_half(uint16_t code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}

QFUSE_INSTRUCTION std::array<float, 2> floats_of_bfloats(uint32_t pair) {
  std::array<float, 2> values;
  asm("shl.b32 %0, %1, 16;" : "=f"(values[0]) : "r"(pair));
  asm("and.b32 %0, %1, -65536;" : "=f"(values[1]) : "r"(pair));
  return values;
}

QFUSE_INSTRUCTION uint32_t two_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

QFUSE_INSTRUCTION uint32_t two_bfloats(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

QFUSE_INSTRUCTION uint16_t two_e4m3(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

QFUSE_INSTRUCTION uint16_t two_e5m2(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

QFUSE_INSTRUCTION uint32_t four_int8(float a, float b, float c, float d) {
  const auto push = [](float low, float high, uint32_t above) {
    uint32_t codes;
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
        : "=r"(codes)
        : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)), "r"(above));
    return codes;
  };
  return push(a, b, push(c, d, 0));
}

QFUSE_INSTRUCTION std::array<float, 2> floats_of_e4m3(uint16_t codes) {
  uint16_t low;
  uint16_t high;
  asm("{.reg .b32 pair; cvt.rn.f16x2.e4m3x2 pair, %2; mov.b32 {%0, %1}, pair;}" : "=h"(low), "=h"(high) : "h"(codes));
  return {float_of_half(low), float_of_half(high)};
}

QFUSE_INSTRUCTION float larger_size(float a, float b) {
  float larger;
#if __CUDA_ARCH__ >= 860
  asm("max.NaN.xorsign.abs.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
#else
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(fabsf(a)), "f"(fabsf(b)));
#endif
  return larger;
}

// Before sm_90 there is only the fused form. Adding -0 changes no bit.
QFUSE_INSTRUCTION uint32_t bfloat_products(uint32_t a, uint32_t b) {
  uint32_t products;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(products) : "r"(a), "r"(b), "r"(0x80008000));
  return products;
}

QFUSE_INSTRUCTION uint32_t permuted(uint32_t low, uint32_t high, uint32_t choices) {
  return __byte_perm(low, high, choices);
}

QFUSE_INSTRUCTION void add_product(std::array<uint32_t, 4> a, std::array<uint32_t, 2> b, std::array<float, 4>& totals) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(totals[0]), "+f"(totals[1]), "+f"(totals[2]), "+f"(totals[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

QFUSE_INSTRUCTION void add_product(std::array<uint32_t, 4> a, std::array<uint32_t, 2> b,
                                   std::array<int32_t, 4>& totals) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(totals[0]), "+r"(totals[1]), "+r"(totals[2]), "+r"(totals[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace qfuse::cuda
