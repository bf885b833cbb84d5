// What every call to CUDA needs: a check of its status, and the right GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <new>

#include "core/error.h"

namespace qfuse::cuda {

inline void check(cudaError_t status, std::string_view function) {
  if (status == cudaSuccess) return;

  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  fail(ErrorCode::system, function, " failed with ", cudaGetErrorName(status), ": ", cudaGetErrorString(status));
}

// Makes a GPU the thread's current one for a while. The caller's libraries rely on finding theirs afterwards.
class OnGpu {
 public:
  explicit OnGpu(int gpu) : gpu_(gpu) {
    check(cudaGetDevice(&before_), "cudaGetDevice");
    check(cudaSetDevice(gpu), "cudaSetDevice");
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {
    if (before_ != gpu_) cudaSetDevice(before_);
  }

 private:
  int gpu_;
  int before_ = 0;
};

// Owns a handle. A failure to destroy it is ignored: it comes after a fault, or while the program exits.
template <typename Handle, auto kDestroy>
struct Destroy {
  void operator()(Handle handle) const { kDestroy(handle); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle, kDestroy>>;

}  // namespace qfuse::cuda
