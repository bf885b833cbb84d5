#include "cuda/nvidia/contexts.h"

namespace qfuse::cuda {
namespace {

// Looked up and not linked, so that the library loads without a driver and can say that there is none.
template <typename Function>
Function* find_in_driver(const char* name) {
  constexpr unsigned kVersion = 13000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault, nullptr),
        "cudaGetDriverEntryPointByVersion");
  if (function == nullptr) fail(ErrorCode::unavailable, "NVIDIA's driver lacks ", name);
  return reinterpret_cast<Function*>(function);
}

struct DriverCalls {
  decltype(cuCtxGetCurrent)* get_context = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_context = find_in_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuPointerGetAttributes)* describe =
      find_in_driver<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
};

const DriverCalls& driver_calls() {
  static const DriverCalls kCalls;
  return kCalls;
}

void check_driver(CUresult status, std::string_view function) {
  if (status != CUDA_SUCCESS) fail(ErrorCode::system, function, " failed with CUresult ", static_cast<int>(status));
}

}  // namespace

OnGpu::OnGpu(int gpu) {
  check_driver(driver_calls().get_context(&before_), "cuCtxGetCurrent");
  check(cudaSetDevice(gpu), "cudaSetDevice");
  check(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode");
}

OnGpu::~OnGpu() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  driver_calls().set_context(before_);
}

Location location_of(const void* address) {
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;  // stays so for memory that CUDA does not know
  unsigned managed = 0;
  int gpu = 0;
  std::array<void*, attributes.size()> answers{&type, &managed, &gpu};
  check_driver(driver_calls().describe(attributes.size(), attributes.data(), answers.data(),
                                       reinterpret_cast<CUdeviceptr>(address)),
               "cuPointerGetAttributes");
  if (managed != 0 || type == CU_MEMORYTYPE_HOST) return {Location::Kind::shared};
  return type == CU_MEMORYTYPE_DEVICE ? Location{Location::Kind::gpu, gpu} : Location{Location::Kind::host};
}

}  // namespace qfuse::cuda
