#include "cuda/nvidia/fake_cuda.h"

#include <cuda.h>

#include <array>
#include <string_view>

#include "cuda/nvidia/launch.h"

using support::fake_cuda;

namespace {

std::array<char, 2> contexts;

cudaError_t use_context() {
  fake_cuda.current = fake_cuda.current.value_or(0);
  fake_cuda.started.insert(*fake_cuda.current);
  return cudaSuccess;
}

template <typename T>
cudaError_t create(T** handle) {
  *handle = reinterpret_cast<T*>(&fake_cuda);
  ++fake_cuda.live_objects;
  return use_context();
}

cudaError_t destroy() {
  --fake_cuda.live_objects;
  return use_context();
}

cublasStatus_t in_blas(cudaError_t /*success*/) { return CUBLAS_STATUS_SUCCESS; }

CUresult get_context(CUcontext* context) {
  *context = fake_cuda.current ? reinterpret_cast<CUcontext>(&contexts.at(*fake_cuda.current)) : nullptr;
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  fake_cuda.current.reset();
  if (context != nullptr) fake_cuda.current = reinterpret_cast<char*>(context) - contexts.data();
  return CUDA_SUCCESS;
}

CUresult describe(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr /*address*/) {
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned*>(answers[i]) = fake_cuda.memory_type;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) *static_cast<bool*>(answers[i]) = fake_cuda.managed;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *static_cast<int*>(answers[i]) = 1;
  }
  return CUDA_SUCCESS;
}

}  // namespace

void qfuse::cuda::launch(const Job& /*job*/, cudaStream_t /*stream*/) { use_context(); }

// NOLINTBEGIN(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  const std::string_view name = symbol;
  if (name == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(get_context);
  if (name == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(set_context);
  if (name == "cuPointerGetAttributes") *function = reinterpret_cast<void*>(describe);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  fake_cuda.current = gpu;
  return use_context();
}

const char* cudaGetErrorName(cudaError_t) { return ""; }
const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaGetDeviceCount(int*) { return cudaErrorNotSupported; }
cudaError_t cudaDeviceGetAttribute(int*, cudaDeviceAttr, int) { return cudaErrorNotSupported; }
cudaError_t cudaMemGetInfo(size_t*, size_t*) { return use_context(); }
cudaError_t cudaMalloc(void** memory, size_t) { return create(memory); }
cudaError_t cudaHostAlloc(void** memory, size_t, unsigned) { return create(memory); }
cudaError_t cudaFree(void*) { return destroy(); }
cudaError_t cudaFreeHost(void*) { return destroy(); }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) { return use_context(); }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return use_context(); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return create(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return destroy(); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return use_context(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return use_context(); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return destroy(); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return use_context(); }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { return use_context(); }

size_t cublasLtGetVersion() { return fake_cuda.blas_version; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return in_blas(create(handle)); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return in_blas(destroy()); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t*,
                                              int* found) {
  *found = 1;
  return in_blas(use_context());
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void*,
                              cublasLtMatrixLayout_t a, const void*, cublasLtMatrixLayout_t b, const void*, const void*,
                              cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t*,
                              void*, size_t, cudaStream_t) {
  if (fake_cuda.on_product) fake_cuda.on_product(operation, a, b, d);
  return in_blas(use_context());
}
// NOLINTEND(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
