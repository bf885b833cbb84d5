// Softmax attention with grouped keys, in fp32, over a cache in any layer float. A token that sees no position gets
// zeros. The work is cut by the shapes alone, so the results do not depend on the threads.
#pragma once

#include "cpu/context.h"
#include "problem/decoder.h"

namespace qfuse::cpu {

struct AttentionProblem {
  AttentionShape shape;
  int64_t sequences;
  int64_t tokens;
  DataType cache_type;
  const BlockInputs& inputs;  // the cache holds the new tokens already
  // Both have a row for each token of each sequence, which starts with all its heads.
  const float* queries;
  int64_t query_pitch;
  float* result;  // dense
};

void attend(Context& context, const AttentionProblem& problem);

}  // namespace qfuse::cpu
