#include "fuzz/cann_call.h"

#include <array>

#include "aclnn/opdev/op_errno.h"
#include "hccl/hccl.h"

namespace fuzz {
namespace {

std::string_view recent_error() {
  const char* const message = aclGetRecentErrMsg();
  return message == nullptr ? "" : message;
}

void expect_success(int status, std::string_view promise) { expect(status == 0, promise, recent_error()); }

// In the order of DataType, and then those that it lacks.
constexpr std::array kTypes{ACL_FLOAT,         ACL_FLOAT16,     ACL_BF16,
                            ACL_DOUBLE,        ACL_INT8,        ACL_INT16,
                            ACL_INT32,         ACL_INT64,       ACL_UINT8,
                            ACL_UINT16,        ACL_UINT32,      ACL_UINT64,
                            ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8,
                            ACL_FLOAT4_E2M1,   ACL_FLOAT8_E8M0, ACL_DT_UNDEFINED,
                            ACL_INT4,          ACL_FLOAT4_E1M2, static_cast<aclDataType>(63)};

}  // namespace

const std::string& CannCall::group() {
  static const std::string kName = [] {
    int32_t device = 0;
    HcclComm comm = nullptr;
    std::array<char, 128> name{};
    expect_success(aclrtSetDevice(device), "there is a device");
    expect_success(HcclCommInitAll(1, &device, &comm), "a group forms");
    expect_success(HcclGetCommName(comm, name.data()), "a group has a name");
    return std::string(name.data());
  }();
  return kName;
}

CannCall::CannCall(Operands& operands) : operands_(operands), runnable_(operands.prepare()) { group(); }

CannCall::~CannCall() {
  for (const aclTensor* each : tensors_) aclDestroyTensor(each);
}

aclTensor* CannCall::tensor(const Operand& operand) {
  if (!operand.given) return nullptr;
  return tensors_.emplace_back(aclCreateTensor(operand.shape.data(), operand.shape.size(),
                                               kTypes.at(static_cast<size_t>(operand.type)), operand.strides.data(),
                                               operand.offset, operand.nz ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND,
                                               operand.storage.data(), operand.storage.size(), operand.data));
}

void CannCall::finish(aclnnStatus first_phase, SecondPhase* second_phase) const {
  operands_.expect_all_unchanged();
  if (first_phase != ACLNN_SUCCESS) {
    const std::string_view message = recent_error();
    constexpr std::array kRefusals{ACLNN_ERR_PARAM_NULLPTR, ACLNN_ERR_PARAM_INVALID, ACLNN_ERR_INNER_TILING_ERROR,
                                   ACLNN_ERR_INNER_NULLPTR};
    expect(std::ranges::count(kRefusals, first_phase) > 0, "a refusal blames an argument", message);
    expect(!message.empty() && executor == nullptr, "a refusal gives a message and no executor", message);
    return count(Verdict::refused);
  }
  if (!runnable_) {
    expect_success(aclDestroyAclOpExecutor(executor), "an executor can be destroyed");
    return count(Verdict::too_large);
  }
  std::vector<std::byte> workspace(workspace_size);
  expect_success(second_phase(workspace.data(), workspace_size, executor, nullptr), "an accepted call is queued");
  expect_success(aclrtSynchronizeStream(nullptr), "an accepted call runs");
  operands_.expect_inputs_unchanged();
  count(Verdict::ran);
}

}  // namespace fuzz
