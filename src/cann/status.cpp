#include "cann/status.h"

#include <array>
#include <cstdio>
#include <new>
#include <utility>

namespace qfuse::cann {
namespace {

// Of a fixed size, so that running out of memory can be reported too.
constinit thread_local std::array<char, 2048> last_message{};
constinit thread_local bool has_message = false;

bool is_out_of_memory(const std::exception& error) { return dynamic_cast<const std::bad_alloc*>(&error) != nullptr; }

}  // namespace

Statuses statuses_of(const std::exception& error) noexcept {
  if (is_out_of_memory(error)) return {ACL_ERROR_RT_MEMORY_ALLOCATION, ACLNN_ERR_INNER, HCCL_E_MEMORY};
  if (const auto* misuse = dynamic_cast<const RuntimeError*>(&error)) {
    return {misuse->status(), ACLNN_ERR_RUNTIME_ERROR, HCCL_E_PARA};
  }
  if (const auto* refusal = dynamic_cast<const OperatorError*>(&error))
    return {ACL_ERROR_INVALID_PARAM, refusal->status(), HCCL_E_PARA};
  const auto* own = dynamic_cast<const Error*>(&error);
  if (own == nullptr) return {ACL_ERROR_RT_INTERNAL_ERROR, ACLNN_ERR_INNER, HCCL_E_INTERNAL};
  switch (own->code()) {
    case ErrorCode::null_argument: return {ACL_ERROR_INVALID_PARAM, ACLNN_ERR_PARAM_NULLPTR, HCCL_E_PTR};
    case ErrorCode::invalid_argument: return {ACL_ERROR_INVALID_PARAM, ACLNN_ERR_PARAM_INVALID, HCCL_E_PARA};
    case ErrorCode::unavailable: return {ACL_ERROR_RT_INTERNAL_ERROR, ACLNN_ERR_INNER, HCCL_E_NOT_SUPPORT};
    case ErrorCode::peer_lost: return {ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, ACLNN_ERR_RUNTIME_ERROR, HCCL_E_REMOTE};
    case ErrorCode::timeout: return {ACL_ERROR_RT_TASK_TIMEOUT, ACLNN_ERR_RUNTIME_ERROR, HCCL_E_TIMEOUT};
    case ErrorCode::ranks_disagree: return {ACL_ERROR_RT_PARAM_INVALID, ACLNN_ERR_RUNTIME_ERROR, HCCL_E_PARA};
    default: return {ACL_ERROR_RT_INTERNAL_ERROR, ACLNN_ERR_INNER, HCCL_E_SYSCALL};
  }
}

Statuses report(const char* function, const std::exception& error) noexcept {
  const char* const cause = is_out_of_memory(error) ? "out of memory" : error.what();
  has_message = std::snprintf(last_message.data(), last_message.size(), "%s: %s", function, cause) > 0;
  return statuses_of(error);
}

}  // namespace qfuse::cann

const char* aclGetRecentErrMsg() {
  return std::exchange(qfuse::cann::has_message, false) ? qfuse::cann::last_message.data() : nullptr;
}
