#include "cuda/nvidia/blas.h"

#include <mutex>
#include <span>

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
    case DataType::float16: return CUDA_R_16F;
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

void set_attribute(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, const auto& value) {
  check_blas(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value),
             "cublasLtMatmulDescSetAttribute");
}

void point_to_scales(const Operation& operation, const Gemm& gemm) {
  if (gemm.scales == Gemm::Scales::none) return;
  set_attribute(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.weight_scales);
  set_attribute(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.activation_scales);
}

// The weights are A, transposed, and the activations B. Fast accumulation stays off, as it is by default.
Operation operation_of(const Gemm& gemm) {
  const bool integer = gemm.totals_type == DataType::int32;
  cublasLtMatmulDesc_t made = nullptr;
  check_blas(cublasLtMatmulDescCreate(&made, integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                      integer ? CUDA_R_32I : CUDA_R_32F),
             "cublasLtMatmulDescCreate");
  Operation operation(made);
  set_attribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
  if (gemm.scales == Gemm::Scales::rows) {
    for (const auto side : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
      set_attribute(operation, side, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
  } else if (gemm.scales == Gemm::Scales::blocks) {
    set_attribute(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F});
    set_attribute(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F});
  }
  point_to_scales(operation, gemm);
  return operation;
}

Preference preference(bool may_split) {
  // What NVIDIA advises for Hopper.
  constexpr uint64_t kMostWorkspaceBytes = 32 * kMiB;
  cublasLtMatmulPreference_t made = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
  Preference result(made);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(made, attribute, &value, sizeof value),
               "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  if (!may_split) set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  // Unless told, it counts on 256 bytes.
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, uint32_t{kLineAlignment});
  }
  return result;
}

// An algorithm that splits k among several blocks can drop a last, partial tile of it, and reports no error. A tile is
// at most 128 deep.
bool may_split(const Gemm& gemm) { return gemm.depth % 128 == 0; }

bool splits(const cublasLtMatmulAlgo_t& algorithm) {
  int32_t parts = 0;
  size_t written = 0;
  check_blas(
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &parts, sizeof parts, &written),
      "cublasLtMatmulAlgoConfigGetAttribute");
  return parts != 0 && parts != 1;
}

// NVIDIA's release notes list the fault as CUB-8874. The library in use may be another than the one built against.
void expect_sound_int8() {
  constexpr size_t kFaulty = 130000;
  if (cublasLtGetVersion() != kFaulty) return;
  fail(ErrorCode::unavailable,
       "this process has cuBLASLt 13.0.0, whose int8 products can be wrong; use that of CUDA 13.0 Update 1 or later");
}

// A GPU's queues share one. PyTorch captures a graph on a new stream, which then has no need to start cuBLASLt.
std::shared_ptr<cublasLtContext> handle_for(int gpu) {
  // Never destroyed, since streams may run while the program exits.
  static auto* const kHandles = new std::map<int, std::weak_ptr<cublasLtContext>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::shared_ptr<cublasLtContext> handle = (*kHandles)[gpu].lock();
  if (handle) return handle;
  cublasLtHandle_t made = nullptr;
  check_blas(cublasLtCreate(&made), "cublasLtCreate");
  handle.reset(made, DestroyOn<cublasLtDestroy>{gpu});
  (*kHandles)[gpu] = handle;
  return handle;
}

}  // namespace

class Blas::Plan {
 public:
  Plan(cublasLtHandle_t handle, const Gemm& gemm)
      : handle_(handle),
        operation_(operation_of(gemm)),
        a_(layout_of(gemm.weights, gemm.depth)),
        b_(layout_of(gemm.activations, gemm.depth)),
        d_(layout_of({gemm.totals, gemm.totals_type, gemm.activations.rows, gemm.totals_pitch}, gemm.weights.rows)),
        choice_(choose(gemm)) {}

  [[nodiscard]] int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(const Gemm& gemm, std::byte* workspace, cudaStream_t stream) {
    point_to_scales(operation_, gemm);
    // Alpha and beta are int32 or fp32, in both of which 0 has the same bits.
    const uint32_t one = gemm.totals_type == DataType::int32 ? 1 : formats::bits_of_float(1);
    const uint32_t zero = 0;
    check_blas(cublasLtMatmul(handle_, operation_.get(), &one, gemm.weights.data, a_.get(), gemm.activations.data,
                              b_.get(), &zero, gemm.totals, d_.get(), gemm.totals, d_.get(), &choice_.algo, workspace,
                              choice_.workspaceSize, stream),
               "cublasLtMatmul");
  }

 private:
  [[nodiscard]] cublasLtMatmulHeuristicResult_t choose(const Gemm& gemm) const {
    if (gemm.weights.type == DataType::int8) expect_sound_int8();
    std::array<cublasLtMatmulHeuristicResult_t, 8> best{};
    int found = 0;
    const cublasStatus_t searched =
        cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(), d_.get(),
                                       preference(may_split(gemm)).get(), best.size(), best.data(), &found);
    if (searched != CUBLAS_STATUS_NOT_SUPPORTED) check_blas(searched, "cublasLtMatmulAlgoGetHeuristic");
    // The preference rules out only those splits that need a separate reduction.
    for (const auto& each : std::span(best).first(searched == CUBLAS_STATUS_SUCCESS ? found : 0)) {
      if (may_split(gemm) || !splits(each.algo)) return each;
    }
    fail(ErrorCode::unavailable, "cuBLASLt has no sound algorithm on this GPU for ", gemm.activations.type, " x ",
         gemm.weights.type, " with m = ", gemm.activations.rows, ", k = ", gemm.depth, " and n = ", gemm.weights.rows,
         may_split(gemm) ? "" : "; pad k to a multiple of 128");
  }

  cublasLtHandle_t handle_;
  Operation operation_;
  Layout a_;
  Layout b_;
  Layout d_;
  cublasLtMatmulHeuristicResult_t choice_;
};

Blas::Blas(Driver& driver, int gpu, Queue& queue) : handle_(handle_for(gpu)), workspace_(driver, gpu, queue) {}

Blas::~Blas() = default;

void Blas::multiply(const Gemm& gemm, cudaStream_t stream) {
  constexpr size_t kMostPlans = 4096;
  const auto number = [](auto choice) { return static_cast<int64_t>(choice); };
  const auto& [x, weights] = std::tie(gemm.activations, gemm.weights);
  const Shape shape{number(x.type),    x.rows,
                    x.pitch,           number(weights.type),
                    weights.rows,      weights.pitch,
                    gemm.depth,        number(gemm.totals_type),
                    gemm.totals_pitch, number(gemm.scales)};
  if (plans_.size() == kMostPlans) plans_.clear();
  std::unique_ptr<Plan>& plan = plans_[shape];
  if (!plan) plan = std::make_unique<Plan>(handle_.get(), gemm);
  plan->run(gemm, plan->workspace_bytes() > 0 ? workspace_.reserve(plan->workspace_bytes()) : nullptr, stream);
}

}  // namespace qfuse::cuda
