// The cases that need one process.
#pragma once

#include "qfuse/context.h"
#include "rounds.h"

namespace bench {

constexpr int64_t kSide = 4096;

void run_matmul_cases(const Rounds& rounds, qfuse::Context& context);
void run_avx2_cases(const Rounds& rounds, qfuse::Context& context);
void run_fused_cases(const Rounds& rounds, qfuse::Context& context);
void run_cann_cases(const Rounds& rounds, qfuse::Context& context);
void run_norm_cases(const Rounds& rounds, qfuse::Context& context);

}  // namespace bench
