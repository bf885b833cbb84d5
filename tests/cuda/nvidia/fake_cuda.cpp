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

bool breaks_capture() { return fake_cuda.capture && fake_cuda.capture_mode != cudaStreamCaptureModeRelaxed; }

template <typename T>
cudaError_t create(T** handle) {
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
  *handle = reinterpret_cast<T*>(&fake_cuda);
  ++fake_cuda.live_objects;
  return use_context();
}

cudaError_t destroy() {
  if (breaks_capture()) return cudaErrorStreamCaptureUnsupported;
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
cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return fake_cuda.capture ? cudaErrorStreamCaptureUnsupported : use_context();
}
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return use_context(); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return destroy(); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return use_context(); }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { return use_context(); }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, fake_cuda.capture_mode);
  return use_context();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status, unsigned long long* number,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  *status = fake_cuda.capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (number != nullptr) *number = fake_cuda.capture.value_or(0);
  return use_context();
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void* given, cudaHostFn_t destructor, unsigned, unsigned) {
  fake_cuda.graph_objects.emplace_back([=] { destructor(given); });
  return use_context();
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) { return use_context(); }

size_t cublasLtGetVersion() { return fake_cuda.blas_version; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return in_blas(create(handle)); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return in_blas(destroy()); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int most,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  ++fake_cuda.searches;
  *found = std::min<int>(most, fake_cuda.offered_splits.size());
  for (int i = 0; i < *found; ++i) {
    results[i].algo.data[0] = fake_cuda.offered_splits[i];
    results[i].workspaceSize = fake_cuda.workspace_bytes;
  }
  return in_blas(use_context());
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute, void* answer,
                                                    size_t size, size_t*) {
  if (attribute != CUBLASLT_ALGO_CONFIG_SPLITK_NUM || size != sizeof(int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  *static_cast<int32_t*>(answer) = static_cast<int32_t>(algorithm->data[0]);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void*,
                              cublasLtMatrixLayout_t a, const void*, cublasLtMatrixLayout_t b, const void*, const void*,
                              cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t d,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t) {
  if ((workspace == nullptr ? 0 : workspace_bytes) < fake_cuda.workspace_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  fake_cuda.used_split = static_cast<int32_t>(algorithm->data[0]);
  if (fake_cuda.on_product) fake_cuda.on_product(operation, a, b, d);
  return in_blas(use_context());
}
// NOLINTEND(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
