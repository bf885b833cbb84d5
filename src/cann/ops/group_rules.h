// The arguments by which every matmul + all-reduce names its ranks, and says how they communicate.
#pragma once

#include "cann/aclnn/executor.h"

namespace qfuse::cann {

struct Communication {
  const char* group;
  const char* reduce_op;
  int64_t turn;
  int64_t stream_mode;
  std::optional<const char*> mode = std::nullopt;  // only the quantized V5 has one, which may be null
};

Group check_communication(const Communication& given);

}  // namespace qfuse::cann
