// Runs jobs as kernels. This is the only file that nvcc compiles.
#include <cub/block/block_reduce.cuh>

#include "cuda/nvidia/calls.h"
#include "cuda/nvidia/launch.h"

namespace qfuse::cuda {
namespace {

constexpr int kWarpThreads = 32;

// As kernels/team.h describes. Its size is a power of two.
class Team {
 public:
  __device__ explicit Team(int threads) : threads_(threads) {}

  template <typename Body>
  __device__ __forceinline__ void each(int64_t count, const Body& body) const {
#pragma unroll 1
    for (int64_t index = threadIdx.x & (threads_ - 1); index < count; index += threads_) body(index);
  }

  template <typename Body>
  __device__ __forceinline__ void split(int threads, int64_t count, const Body& body) const {
#pragma unroll 1
    for (int64_t index = threadIdx.x / threads; index < count; index += kBlockThreads / threads)
      body(Team(threads), index);
  }

  template <typename Body>
  __device__ __forceinline__ uint32_t largest(int64_t count, const Body& bits) const {
    uint32_t own = 0;
    each(count, [&](int64_t index) { own = max(own, bits(index)); });
    if (threads_ == kBlockThreads) return over_block(own, [](uint32_t a, uint32_t b) { return max(a, b); });
    const unsigned first_lane = threadIdx.x % kWarpThreads & ~(threads_ - 1);
    return __reduce_max_sync(~0U >> (kWarpThreads - threads_) << first_lane, own);
  }

  template <typename Body>
  __device__ __forceinline__ Sums sum(int64_t count, const Body& sums) const {
    Sums own;
    each(count, [&](int64_t index) { own = own + sums(index); });
    return over_block(own, [](Sums a, Sums b) { return a + b; });
  }

  __device__ void meet() const { __syncthreads(); }

  __device__ Floats* cache() const {
    extern __shared__ float4 dynamic_memory[];
    return reinterpret_cast<Floats*>(dynamic_memory);
  }

 private:
  template <typename T, typename Combine>
  static __device__ __forceinline__ T over_block(T own, Combine combine) {
    using Reduce = cub::BlockReduce<T, kBlockThreads>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ cub::Uninitialized<T> shared;
    const T total = Reduce(storage).Reduce(own, combine);
    if (threadIdx.x == 0) shared.Alias() = total;  // the only thread that has it
    __syncthreads();
    const T result = shared.Alias();
    __syncthreads();  // The next reduction uses the same memory.
    return result;
  }

  int threads_;
};

// A grid constant is read in place, where a plain argument whose address is taken would be copied for each thread.
// Asking for only one block on a multiprocessor keeps the compiler from spilling registers to fit more.
template <typename Kind>
__global__ void __launch_bounds__(kBlockThreads, 1) kernel(const __grid_constant__ Kind job, int64_t first_block) {
  job.run(first_block + blockIdx.x, Team(kBlockThreads));
}

template <typename Kind>
void launch_blocks(const Kind& job, cudaStream_t stream) {
  constexpr int64_t kMostBlocks = INT32_MAX;
  const size_t shared_bytes = cached_vectors(job) * sizeof(Floats);
  for (int64_t first = 0; first < job.blocks(); first += kMostBlocks) {
    const dim3 grid(static_cast<unsigned>(std::min(kMostBlocks, job.blocks() - first)));
    std::array<void*, 2> arguments{const_cast<Kind*>(&job), &first};
    check(cudaLaunchKernel(kernel<Kind>, grid, dim3(kBlockThreads), arguments.data(), shared_bytes, stream),
          "cudaLaunchKernel");
  }
}

}  // namespace

void launch(const Job& job, cudaStream_t stream) {
  std::visit([&](const auto& kind) { launch_blocks(kind, stream); }, job);
}

}  // namespace qfuse::cuda
