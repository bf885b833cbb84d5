// A whole CANN program, short of memory or threads at every point.
#include <gtest/gtest.h>

#include "aclnnop/aclnn_add_layer_norm_quant.h"
#include "aclnnop/aclnn_add_rms_norm_dynamic_quant.h"
#include "aclnnop/aclnn_dynamic_block_quant.h"
#include "aclnnop/aclnn_dynamic_mx_quant.h"
#include "aclnnop/aclnn_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_quant_matmul_v5.h"
#include "aclnnop/aclnn_quantize.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "faults/shortage.h"
#include "support/environment.h"

namespace faults {
namespace {

// Enough work for a second thread.
constexpr int64_t kRows = 32, kDepth = 1024, kColumns = 64;

enum class Operators { fused, of_a_block };

// One thread drives two ranks through some operators. It stops at the first error, and gives back all that it has.
class CannProgram {
 public:
  explicit CannProgram(Operators operators) : operators_(operators) {}

  bool meets_error() {
    if (start() && queue(0) && queue(1) && synchronize()) check_sums();
    tear_down();
    return failed_;
  }

 private:
  struct Device {
    aclrtStream stream = nullptr;
    aclrtEvent event = nullptr;
    void* memory = nullptr;

    bool is_set = false;
  };

  bool ok(int status) {
    if (status == 0) return true;
    EXPECT_NE(aclGetRecentErrMsg(), nullptr);
    failed_ = true;
    return false;
  }

  // A call that gives something back may fail, but must then work once there is memory again.
  void give_back(aclError (*call)(void*), void* handle) {
    if (handle == nullptr || ok(call(handle))) return;
    end_shortage();
    EXPECT_EQ(call(handle), ACL_SUCCESS) << aclGetRecentErrMsg();
  }

  bool start() {
    std::array<int32_t, 2> numbers{0, 1};
    HcclRootInfo root;
    return ok(aclInit(nullptr)) && ok(HcclCommInitAll(2, numbers.data(), comms_.data())) &&
           ok(HcclGetRootInfo(&root)) && ok(HcclCommInitRootInfo(1, &root, 0, &comms_[2]));
  }

  // Each lies after the last in the device's memory. Null after an error.
  aclTensor* tensor(aclDataType type, std::initializer_list<int64_t> shape) {
    if (failed_) return nullptr;
    aclTensor* const made =
        aclCreateTensor(shape.begin(), shape.size(), type, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, next_);
    next_ += kTensorBytes;
    ok(made == nullptr ? 1 : 0);
    return tensors_.at(tensor_count_++) = made;
  }

  bool queue(int rank) {
    Device& device = devices_.at(rank);
    std::array<char, 128> group{};
    device.is_set = ok(aclrtSetDevice(rank));
    if (!(device.is_set && ok(aclrtCreateStream(&device.stream)) && ok(aclrtCreateEvent(&device.event)) &&
          ok(HcclGetCommName(comms_.at(rank), group.data())) &&
          ok(aclrtMalloc(&device.memory, kMemoryBytes, ACL_MEM_MALLOC_HUGE_FIRST)) &&
          ok(aclrtMemsetAsync(device.memory, kMemoryBytes, 0x3C, kMemoryBytes, device.stream))))
      return false;
    next_ = static_cast<std::byte*>(device.memory);
    stream_ = device.stream;
    return (operators_ == Operators::fused ? queue_fused(group.data()) : queue_block(rank, group.data())) &&
           ok(HcclBarrier(comms_.at(rank), stream_)) && ok(aclrtRecordEvent(device.event, stream_)) &&
           ok(aclrtStreamWaitEvent(nullptr, device.event));
  }

  // Both phases. The workspace lies after the last tensor.
  bool run(auto* first_phase, auto* second_phase, auto... arguments) {
    uint64_t size = 0;
    aclOpExecutor* executor = nullptr;
    return !failed_ && ok(first_phase(arguments..., &size, &executor)) &&
           ok(second_phase(next_, size, executor, stream_));
  }

  bool queue_fused(const char* group) {
    aclTensor *output = tensor(ACL_BF16, {kRows, kColumns}), *x = tensor(ACL_BF16, {kRows, kDepth}),
              *gamma = tensor(ACL_BF16, {kDepth}), *codes = tensor(ACL_INT8, {kRows, kDepth}),
              *row_scales = tensor(ACL_FLOAT, {kRows}), *weight = tensor(ACL_INT8, {kDepth, kColumns}),
              *column_scales = tensor(ACL_FLOAT, {kColumns});
    return run(aclnnTransMatmulWeightGetWorkspaceSize, aclnnTransMatmulWeight, weight) &&
           run(aclnnAddLayerNormQuantGetWorkspaceSize, aclnnAddLayerNormQuant, x, x, gamma, gamma, nullptr, nullptr,
               nullptr, nullptr, nullptr, "dynamic", 1e-5, false, true, codes, codes, x, row_scales, row_scales) &&
           run(aclnnQuantMatmulAllReduceV2GetWorkspaceSize, aclnnQuantMatmulAllReduceV2, codes, weight, nullptr,
               nullptr, column_scales, row_scales, group, "sum", 0, 1, output);
  }

  // One operator of each family. Only the last needs both ranks.
  bool queue_block(int rank, const char* group) {
    aclTensor *output = tensor(ACL_BF16, {kRows, kColumns}), *x = tensor(ACL_BF16, {kRows, kColumns}),
              *weight = tensor(ACL_BF16, {kColumns, kColumns}), *terms = tensor(ACL_BF16, {kColumns});
    return (rank > 0 || queue_local(x, terms, output)) &&
           run(aclnnMatmulAllReduceGetWorkspaceSize, aclnnMatmulAllReduce, x, weight, terms, group, "sum", 0, 1,
               output);
  }

  bool queue_local(aclTensor* x, aclTensor* terms, aclTensor* y) {
    aclTensor *codes = tensor(ACL_INT8, {kRows, kColumns}), *scales = tensor(ACL_FLOAT, {kRows}),
              *weight = tensor(ACL_INT8, {kColumns, kColumns}), *half = tensor(ACL_BF16, {kRows, kColumns / 2}),
              *float8 = tensor(ACL_FLOAT8_E4M3FN, {kRows, kColumns}), *block_scale = tensor(ACL_FLOAT, {1, 1}),
              *exponents = tensor(ACL_FLOAT8_E8M0, {kRows, 1, 2});
    return run(aclnnQuantizeGetWorkspaceSize, aclnnQuantize, x, terms, nullptr, ACL_INT8, 1, codes) &&
           run(aclnnAddRmsNormDynamicQuantGetWorkspaceSize, aclnnAddRmsNormDynamicQuant, x, x, terms, nullptr, nullptr,
               1e-5, codes, codes, y, scales, scales) &&
           run(aclnnQuantMatmulV5GetWorkspaceSize, aclnnQuantMatmulV5, codes, weight, scales, terms, nullptr, nullptr,
               nullptr, nullptr, terms, false, false, 0, y) &&
           run(aclnnSwiGluGetWorkspaceSize, aclnnSwiGlu, y, -1, half) &&
           run(aclnnDynamicBlockQuantGetWorkspaceSize, aclnnDynamicBlockQuant, y, 0.0, nullptr, ACL_FLOAT8_E4M3FN, 128,
               128, float8, block_scale) &&
           run(aclnnDynamicMxQuantGetWorkspaceSize, aclnnDynamicMxQuant, y, -1, nullptr, ACL_FLOAT8_E4M3FN, 32, 0,
               float8, exponents);
  }

  // Both ranks keep their places meanwhile, so one whose work failed must have told the other.
  bool synchronize() {
    for (const Device& device : devices_) {
      constexpr int32_t kHangMilliseconds = 30'000;
      const aclError status = aclrtSynchronizeStreamWithTimeout(device.stream, kHangMilliseconds);
      EXPECT_NE(status, ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      ok(status);
    }
    return !failed_ && ok(aclrtSynchronizeDevice());
  }

  // Every input is bytes of 0x3C, which is b = 0.011475 in bf16. So the fused sum is 2 ranks x 1024 x b x 60 x the
  // column's scale, or 16.19, and the block's is 2 x (64 x b x b + b), or 0.0398.
  void check_sums() const {
    for (const Device& device : devices_) {
      EXPECT_EQ(static_cast<const uint16_t*>(device.memory)[kRows * kColumns - 1],
                operators_ == Operators::fused ? 0x4182 : 0x3D23);
    }
  }

  void tear_down() {
    for (HcclComm comm : comms_) EXPECT_TRUE(comm == nullptr || HcclCommDestroy(comm) == HCCL_SUCCESS);
    for (const aclTensor* each : tensors_) aclDestroyTensor(each);
    for (int rank = 0; rank < 2; ++rank) {
      const Device& device = devices_.at(rank);
      give_back(aclrtFree, device.memory);  // Perhaps while its work is still queued.
      give_back(aclrtDestroyEvent, device.event);
      give_back(aclrtDestroyStream, device.stream);
      EXPECT_TRUE(!device.is_set || aclrtResetDevice(rank) == ACL_SUCCESS);
    }
    aclFinalize();
  }

  static constexpr int64_t kTensorBytes = kDepth * kColumns;
  static constexpr int64_t kMemoryBytes = 12 * kTensorBytes;

  Operators operators_;
  std::array<Device, 2> devices_{};
  aclrtStream stream_ = nullptr;  // of the rank that is being queued
  std::array<HcclComm, 3> comms_{};
  std::array<aclTensor*, 15> tensors_{};
  size_t tensor_count_ = 0;
  std::byte* next_ = nullptr;
  bool failed_ = false;
};

void try_cann_program(Shortage shortage, Operators operators = Operators::fused) {
  const support::Variable threads("QFUSE_THREADS", "2");
  fail_each_request(shortage, [=] { return CannProgram(operators).meets_error(); });
}

TEST(CannFaults, AnyOneAllocationMayFail) { try_cann_program(Shortage::memory_once); }
TEST(CannFaults, MemoryMayRunOutForGood) { try_cann_program(Shortage::memory_lasting); }
TEST(CannFaults, AnyThreadMayFailToStart) { try_cann_program(Shortage::thread); }
TEST(CannFaults, AnyAllocationOfABlockMayFail) { try_cann_program(Shortage::memory_once, Operators::of_a_block); }

}  // namespace
}  // namespace faults
