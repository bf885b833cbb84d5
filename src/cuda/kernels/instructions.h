// All that the kernels ask of the hardware beyond C++. nvidia/instructions.h defines these for nvcc. Other compilers
// read the kernels only for their jobs' data, and never call them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define QFUSE_INSTRUCTION __device__ __forceinline__
#define QFUSE_DEVICE __device__ __forceinline__
#define QFUSE_DEVICE_RARELY __device__ __noinline__ inline
#define QFUSE_ROLLED _Pragma("unroll 1")
#else
#define QFUSE_INSTRUCTION
#define QFUSE_DEVICE inline
#define QFUSE_DEVICE_RARELY inline
#define QFUSE_ROLLED
#endif

namespace qfuse::cuda {

constexpr int kWarpThreads = 32;
constexpr uint32_t kWholeWarp = ~0U;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
constexpr bool kHasFloat8 = true;
#else
constexpr bool kHasFloat8 = false;
#endif

QFUSE_INSTRUCTION uint32_t thread_index();
QFUSE_INSTRUCTION uint32_t block_threads();
// Aligned to 16 bytes, and as large as the job asks for.
QFUSE_INSTRUCTION std::byte* shared_memory();
// Waits until all of the block's threads have come this far.
QFUSE_INSTRUCTION void barrier();

// For a whole warp. Gives the word of the thread whose index differs from this one's in these bits.
QFUSE_INSTRUCTION uint32_t shuffled(uint32_t word, int bits);
template <int kBits>
QFUSE_INSTRUCTION float shuffled(float value);
// For the threads of a warp that `mask` names.
QFUSE_INSTRUCTION uint32_t largest_in_warp(uint32_t word, uint32_t mask);

// Conversions round to nearest, with ties to even. Of two values, the first has the low bits.
QFUSE_INSTRUCTION float float_of_half(uint16_t code);
QFUSE_INSTRUCTION std::array<float, 2> floats_of_bfloats(uint32_t pair);
QFUSE_INSTRUCTION uint32_t two_halves(float low, float high);
QFUSE_INSTRUCTION uint32_t two_bfloats(float low, float high);
// These saturate. In int8, NaN gives 0.
QFUSE_INSTRUCTION uint32_t four_int8(float a, float b, float c, float d);
// These need kHasFloat8.
QFUSE_INSTRUCTION uint16_t two_e4m3(float low, float high);
QFUSE_INSTRUCTION uint16_t two_e5m2(float low, float high);
QFUSE_INSTRUCTION std::array<float, 2> floats_of_e4m3(uint16_t codes);

// The larger size of the two, with any sign. NaN prevails.
QFUSE_INSTRUCTION float larger_size(float a, float b);
// Of two pairs of bf16 values. Subnormals count.
QFUSE_INSTRUCTION uint32_t bfloat_products(uint32_t a, uint32_t b);
// Each hexadecimal digit of `choices` picks one of the eight bytes.
QFUSE_INSTRUCTION uint32_t permuted(uint32_t low, uint32_t high, uint32_t choices);

// For a whole warp: totals += a * b, for 16 rows of a and 8 columns of b, each 32 bytes of bf16 or int8 deep. Thread
// 4g + t gives a quarter of rows g and g + 8, in turns, and the same quarter of column g. It has the totals of row g
// and then of row g + 8, each in columns 2t and 2t + 1.
QFUSE_INSTRUCTION void add_product(std::array<uint32_t, 4> a, std::array<uint32_t, 2> b, std::array<float, 4>& totals);
QFUSE_INSTRUCTION void add_product(std::array<uint32_t, 4> a, std::array<uint32_t, 2> b,
                                   std::array<int32_t, 4>& totals);

}  // namespace qfuse::cuda
