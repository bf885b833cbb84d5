// What attention asks of an instruction set. All values are fp32, and strides count them.
#pragma once

#include <cstdint>

namespace qfuse::cpu {

// Widths that the kernels take are multiples of this, so that no vector is partial.
constexpr int64_t kAttentionStep = 16;

// result[row][column] = result[row][column] * factors[column] + the sum over depth of left[row][depth] *
// right[depth][column]
struct SmallProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;  // a multiple of kAttentionStep
  const float* left;
  int64_t left_row_stride;
  int64_t left_depth_stride;
  const float* right;
  int64_t right_stride;
  float* result;
  int64_t result_stride;
  const float* factors;  // optional; without them the old result counts as zero
};

// scores[query][key] = queries[query] . keys[key]. A row of scores may be written up to a multiple of kAttentionStep.
struct FewScores {
  const float* queries;  // dense
  int64_t query_count;
  const float* keys;
  int64_t key_count;
  int64_t key_stride;
  int64_t size;  // a multiple of kAttentionStep
  float* scores;
  int64_t score_stride;
};

// What a softmax over some of the keys leaves for joining it with the others.
struct Softmax {
  float largest;  // finite, even if every score was minus infinity
  float sum;
};

// One more block of keys for a running softmax, in which each column is a query.
struct SoftmaxBlock {
  float* scores;  // [key][column]; they become exp(score - largest)
  int64_t keys;
  int64_t columns;  // a multiple of kAttentionStep
  int32_t first_key;
  // The rest have an entry for each column.
  const int32_t* begins;  // the keys outside of these two get no weight
  const int32_t* ends;
  float* largest;
  float* sums;
  float* factors;  // written: what the earlier blocks' results must be multiplied by
};

struct AttentionKernels {
  void (*multiply)(const SmallProduct&);
  void (*score_few)(const FewScores&);
  // Turns scores into exp(score - largest). `count` is a multiple of kAttentionStep.
  Softmax (*soften_row)(float* scores, int64_t count);
  void (*soften_block)(const SoftmaxBlock&);
  // score = cap * tanh(score / cap)
  void (*cap)(float* scores, int64_t count, float cap);

  // These two prepare a query or a key, in place. The first is the rotary embedding: it turns each element of the first
  // half with the same one of the second.
  void (*turn_halves)(float* values, int64_t half, const float* cosines, const float* sines);
  void (*rms_norm)(float* values, int64_t count, const float* gamma, float epsilon);
};

}  // namespace qfuse::cpu
