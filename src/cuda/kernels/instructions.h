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

QFUSE_INSTRUCTION uint32_t thread_index();
QFUSE_INSTRUCTION uint32_t block_threads();
// Aligned to 16 bytes, and as large as the job asks for.
QFUSE_INSTRUCTION std::byte* shared_memory();
// Waits until all of the block's threads have come this far.
QFUSE_INSTRUCTION void barrier();

// For a whole warp. Gives the word of the thread whose index differs from this one's in these bits.
QFUSE_INSTRUCTION uint32_t shuffled(uint32_t word, int bits);
// For the threads of a warp that `mask` names.
QFUSE_INSTRUCTION uint32_t largest_in_warp(uint32_t word, uint32_t mask);

// Conversions round to nearest, with ties to even. Of two values, the first has the low bits.
QFUSE_INSTRUCTION float float_of_half(uint16_t code);
QFUSE_INSTRUCTION uint32_t two_halves(float low, float high);

}  // namespace qfuse::cuda
