// The blocks of a decoder-only transformer, and one step of them over some new tokens, after a door has checked both.
//
//   for each block:   norm + quantize -> queries, keys, values -> attention -> output matmul + all-reduce
//                     add + norm + quantize -> gate and up + activation + quantize -> down matmul + all-reduce + add
//
// A step reads all of a block's description, by which time the weights have pushed it out of the caches. So it holds
// addresses of dense arrays where other problems hold matrices.
#pragma once

#include <vector>

#include "problem/fused.h"

namespace qfuse {

// One dense row of a layer float, or none.
struct DenseRow {
  const std::byte* data = nullptr;
  DataType type = DataType::float32;

  constexpr explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] Matrix matrix() const { return Matrix::of_rows(data, type, 0); }
};

// How a layer's inputs are quantized; as in QuantizedMatrix.
struct TokenForm {
  DataType type = DataType::int8;
  ScaleFormat scales{};
  bool rotated = false;
  bool ceil = false;
  float top = 0;
};

struct DecoderLinear {
  int64_t n = 0;
  int64_t k = 0;
  Weights weights;  // packed
  ScaleFormat groups{};
  Matrix scales;  // a product's column_scales, or if `groups` change along k, the values of its weight_groups
  TokenForm tokens;
  DenseRow bias;
  // For a layer whose results the ranks add.
  ExchangeKind exchange = ExchangeKind::plain;
  DenseRow partial_scales;
  DenseRow sum_scales;
};

struct DecoderNorm {
  DenseRow gamma;  // without it there is no norm
  DenseRow beta;
  float epsilon = 0;
  bool subtract_mean = false;
  bool adds_one = false;  // to gamma
};

struct AttentionShape {
  int64_t heads = 0;
  // Each key head serves a group of the model's query heads. A rank's heads may begin and end inside one.
  int64_t group = 1;
  int64_t first_member = 0;
  int64_t size = 0;  // of a head
  float scale = 1;   // of the scores
  float cap = 0;     // if not 0, a scaled score becomes cap * tanh(score / cap)

  [[nodiscard]] int64_t key_heads() const { return ceil_div(first_member + heads, group); }
  [[nodiscard]] int64_t most_members() const { return std::min(group, heads); }
  [[nodiscard]] Range members_of(int64_t key_head) const {
    const int64_t begin = key_head * group - first_member;
    return {std::max<int64_t>(begin, 0), std::min(begin + group, heads)};
  }
};

constexpr int64_t kMostHeadSize = 256;

// The heads and the inner features are this rank's. Only the two norms before a matmul may subtract the mean or have a
// beta.
struct DecoderBlock {
  DecoderNorm attention_norm;
  std::vector<DecoderLinear> qkv;  // one for all three, or one for each
  AttentionShape attention;
  DecoderNorm query_norm;
  DecoderNorm key_norm;
  bool turns = false;  // it has rotary embeddings
  DecoderLinear output;
  DecoderNorm after_attention;

  DecoderNorm mlp_norm;
  std::vector<DecoderLinear> gate_up;  // as MatmulActivationProblem's products
  ActivationFunction function = ActivationFunction::silu;
  bool gated = false;
  DecoderLinear down;
  DecoderNorm after_mlp;

  float branch_factor = 1;  // multiplies what each half adds to the residual
};

// The keys or the values of a block: [sequence][head][position][element]. Strides count elements, and the last is 1.
struct CachedStates {
  std::byte* data = nullptr;
  int64_t sequence_stride = 0;
  int64_t head_stride = 0;
  int64_t position_stride = 0;
};

// Bytes that say which positions each new token sees: [sequence][token][position].
struct AttentionMask {
  const std::byte* data = nullptr;  // without any, a token sees the positions up to its own
  int64_t sequence_stride = 0;
  int64_t token_stride = 0;
};

// What one block is given for a step.
struct BlockInputs {
  CachedStates keys;
  CachedStates values;
  int64_t positions = 0;  // the new tokens take the last of them
  AttentionMask mask;
  int rotation = -1;  // which of the step's
};

// The rotary embedding of a head's first `width` elements. The matrices have a row for each new token.
struct Rotation {
  Matrix cosines;
  Matrix sines;
  int64_t width = 0;
};

struct DecoderProblem {
  std::span<const DecoderBlock> blocks;
  std::span<const BlockInputs> inputs;
  std::span<const Rotation> rotations;
  int64_t sequences = 0;
  int64_t tokens = 0;  // new ones, in each sequence
  int64_t width = 0;
  // Dense rows of the caches' type, one for each new token. They go in as the embeddings, and come out as the last
  // block's result.
  Matrix hidden;
  DecoderNorm final_norm;  // if it is there, the result goes through it; it is a plain rms norm
};

// A language model's head for a few tokens. Some channels of x are far larger than the rest, so they meet float
// weights, and count as zeros for the quantized layer.
struct HeadProblem {
  const DecoderLinear& layer;
  int64_t rows = 0;
  Matrix x;
  std::span<const int64_t> channels;
  Matrix channel_weights;  // a dense row for each
  Matrix logits;
};

}  // namespace qfuse
