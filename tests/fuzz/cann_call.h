// One two-phase call on a group of one rank.
#pragma once

#include <string>

#include "acl/acl.h"
#include "aclnn/acl_meta.h"
#include "fuzz/operands.h"
#include "fuzz/verdicts.h"

namespace fuzz {

class CannCall {
 public:
  // Prepares the operands.
  explicit CannCall(Operands& operands);
  CannCall(const CannCall&) = delete;
  CannCall& operator=(const CannCall&) = delete;
  ~CannCall();

  static const std::string& group();

  // Null for one that is not given.
  aclTensor* tensor(const Operand& operand);

  // Judges what the first phase gave, and runs the second where it can.
  using SecondPhase = aclnnStatus(void*, uint64_t, aclOpExecutor*, aclrtStream);
  void finish(aclnnStatus first_phase, SecondPhase* second_phase) const;

  uint64_t workspace_size = 0;
  aclOpExecutor* executor = nullptr;

 private:
  const Operands& operands_;
  bool runnable_;
  std::vector<aclTensor*> tensors_;
};

}  // namespace fuzz
