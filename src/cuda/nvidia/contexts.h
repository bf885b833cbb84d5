// Keeps calls in the right GPU's context. A runtime call on a thread that has none starts one on GPU 0, which takes
// hundreds of MiB there, and fails if another process has that GPU to itself.
#pragma once

#include <cuda.h>

#include "cuda/driver.h"
#include "cuda/nvidia/calls.h"

namespace qfuse::cuda {

// Makes a GPU the thread's current one for a while. Afterwards the thread has the context that it had, or none.
// Meanwhile it may allocate and free memory, which CUDA otherwise forbids while a graph is being captured.
class OnGpu {
 public:
  explicit OnGpu(int gpu);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  CUcontext before_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Destroys what belongs to a GPU. A failure is ignored: it comes after a fault, or while the program exits.
template <auto kDestroy>
struct DestroyOn {
  void operator()(auto* handle) const try {
    const OnGpu current(gpu);
    kDestroy(handle);
  } catch (const std::exception&) {
    return;
  }

  int gpu = 0;
};

template <typename Handle, auto kDestroy>
using OwnedOnGpu = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyOn<kDestroy>>;

// Needs no context, unlike cudaPointerGetAttributes.
Location location_of(const void* address);

}  // namespace qfuse::cuda
