// Turns exceptions into each family's statuses, and keeps the message for aclGetRecentErrMsg.
#pragma once

#include "acl/acl.h"
#include "aclnn/acl_meta.h"
#include "core/error.h"
#include "hccl/hccl_types.h"

namespace qfuse::cann {

// A misuse of the runtime that has a status of its own.
class RuntimeError : public Error {
 public:
  template <typename... Parts>
  explicit RuntimeError(aclError status, const Parts&... parts)
      : Error(ErrorCode::invalid_argument, cat(parts...)), status_(status) {}

  [[nodiscard]] aclError status() const { return status_; }

 private:
  aclError status_;
};

// A refusal for which an operator's page gives another status than 161002.
class OperatorError : public Error {
 public:
  OperatorError(aclnnStatus status, const std::string& message)
      : Error(ErrorCode::invalid_argument, message), status_(status) {}

  [[nodiscard]] aclnnStatus status() const { return status_; }

 private:
  aclnnStatus status_;
};

struct Statuses {
  aclError acl;
  aclnnStatus aclnn;
  HcclResult hccl;
};

Statuses statuses_of(const std::exception& error) noexcept;
// Also makes it the calling thread's last error.
Statuses report(const char* function, const std::exception& error) noexcept;

// Every C function runs its body through one of the three below.
template <typename Status, typename Body>
Status guarded(Status Statuses::*family, const char* function, const Body& body) noexcept {
  try {
    body();
    return Status{};
  } catch (const std::exception& error) {
    return report(function, error).*family;
  }
}

template <typename Body>
aclError acl_call(const char* function, const Body& body) noexcept {
  return guarded(&Statuses::acl, function, body);
}

template <typename Body>
aclnnStatus aclnn_call(const char* function, const Body& body) noexcept {
  return guarded(&Statuses::aclnn, function, body);
}

template <typename Body>
HcclResult hccl_call(const char* function, const Body& body) noexcept {
  return guarded(&Statuses::hccl, function, body);
}

}  // namespace qfuse::cann
