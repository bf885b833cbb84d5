#include "cuda/nvidia/blas.h"

#include "cuda/plan.h"

namespace qfuse::cuda {
namespace {

template <auto kDestroy>
struct Destroy {
  void operator()(auto* descriptor) const { kDestroy(descriptor); }
};

template <typename Descriptor, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Descriptor>, Destroy<kDestroy>>;

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

void check_blas(cublasStatus_t status, std::string_view function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
  fail(ErrorCode::system, function, " failed with ", cublasLtGetStatusName(status));
}

cudaDataType cuda_type(DataType type) {
  switch (type) {
    case DataType::int8: return CUDA_R_8I;
    case DataType::int32: return CUDA_R_32I;
    case DataType::e4m3: return CUDA_R_8F_E4M3;
    case DataType::e5m2: return CUDA_R_8F_E5M2;
    case DataType::bfloat16: return CUDA_R_16BF;
    case DataType::float32: return CUDA_R_32F;
    default: fail(ErrorCode::unavailable, "cuBLASLt has no product for ", type);
  }
}

// cuBLASLt is column-major, so each of our rows is one of its columns.
Layout layout_of(const Lines& lines, int64_t length) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, cuda_type(lines.type), length, lines.rows, lines.pitch),
             "cublasLtMatrixLayoutCreate");
  return Layout(layout);
}

// The weights are A, transposed, and the activations B. Fast accumulation stays off, as it is by default.
Operation operation_of(const Gemm& gemm) {
  const bool integer = gemm.totals_type() == DataType::int32;
  cublasLtMatmulDesc_t made = nullptr;
  check_blas(
      cublasLtMatmulDescCreate(&made, integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, cuda_type(gemm.totals_type())),
      "cublasLtMatmulDescCreate");
  Operation operation(made);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check_blas(cublasLtMatmulDescSetAttribute(made, attribute, &value, sizeof value), "cublasLtMatmulDescSetAttribute");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
  if (gemm.weight_scales != nullptr) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F});
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.weight_scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F});
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.activation_scales);
  }
  return operation;
}

Preference preference() {
  cublasLtMatmulPreference_t made = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
  Preference result(made);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof value),
               "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{Blas::kWorkspaceBytes});
  // Unless told, it counts on 256 bytes.
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, uint32_t{kLineAlignment});
  }
  return result;
}

// NVIDIA's release notes list the fault as CUB-8874. The library in use may be another than the one built against.
void expect_sound_int8() {
  constexpr size_t kFaulty = 130000;
  if (cublasLtGetVersion() != kFaulty) return;
  fail(ErrorCode::unavailable,
       "this process has cuBLASLt 13.0.0, whose int8 products can be wrong; use that of CUDA 13.0 Update 1 or later");
}

}  // namespace

Blas::Blas(int gpu, Memory workspace) : workspace_(std::move(workspace)), handle_(nullptr, {gpu}) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "cublasLtCreate");
  handle_.reset(handle);
}

void Blas::multiply(const Gemm& gemm, cudaStream_t stream) const {
  if (gemm.weights.type == DataType::int8) expect_sound_int8();
  const int64_t n = gemm.weights.rows;
  const Operation operation = operation_of(gemm);
  const Layout a = layout_of(gemm.weights, gemm.depth);
  const Layout b = layout_of(gemm.activations, gemm.depth);
  const Layout d = layout_of({gemm.totals, gemm.totals_type(), gemm.activations.rows, n}, n);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t searched = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation.get(), a.get(), b.get(), d.get(), d.get(), preference().get(), 1, &best, &found);
  if (searched != CUBLAS_STATUS_NOT_SUPPORTED) check_blas(searched, "cublasLtMatmulAlgoGetHeuristic");
  if (searched != CUBLAS_STATUS_SUCCESS || found == 0) {
    fail(ErrorCode::unavailable, "cuBLASLt has no algorithm on this GPU for ", gemm.activations.type, " x ",
         gemm.weights.type, " with m = ", gemm.activations.rows, ", k = ", gemm.depth, " and n = ", n);
  }

  // Alpha and beta have the totals' type, in both of which 0 has the same bits.
  const uint32_t one = gemm.totals_type() == DataType::int32 ? 1 : formats::bits_of_float(1);
  const uint32_t zero = 0;
  check_blas(cublasLtMatmul(handle_.get(), operation.get(), &one, gemm.weights.data, a.get(), gemm.activations.data,
                            b.get(), &zero, gemm.totals, d.get(), gemm.totals, d.get(), &best.algo, workspace_.get(),
                            kWorkspaceBytes, stream),
             "cublasLtMatmul");
}

}  // namespace qfuse::cuda
