// Runs jobs as kernels. This is the only file that nvcc compiles.
#include "cuda/nvidia/calls.h"
#include "cuda/nvidia/instructions.h"
#include "cuda/nvidia/launch.h"

namespace qfuse::cuda {

// A grid constant is read in place, where a plain argument whose address is taken would be copied for each thread.
// Asking for only one block on a multiprocessor keeps the compiler from spilling registers to fit more.
template <typename Kind>
__global__ void __launch_bounds__(kMostThreads<Kind>, 1) kernel(const __grid_constant__ Kind job, int64_t first_block) {
  job.run(first_block + blockIdx.x);
}

namespace {

template <typename Kind>
void launch_blocks(const Kind& job, cudaStream_t stream) {
  constexpr int64_t kMostBlocks = INT32_MAX;
  for (int64_t first = 0; first < job.blocks(); first += kMostBlocks) {
    const dim3 grid(static_cast<unsigned>(std::min(kMostBlocks, job.blocks() - first)));
    std::array<void*, 2> arguments{const_cast<Kind*>(&job), &first};
    check(cudaLaunchKernel(kernel<Kind>, grid, dim3(threads_of(job)), arguments.data(), shared_bytes_of(job), stream),
          "cudaLaunchKernel");
  }
}

}  // namespace

void launch(const Job& job, cudaStream_t stream) {
  std::visit([&](const auto& kind) { launch_blocks(kind, stream); }, job);
}

}  // namespace qfuse::cuda
