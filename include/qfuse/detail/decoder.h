// All the blocks of a decoder-only transformer as one call. It serves the Python package's converted models, and is no
// part of the API: it is not installed, and may change. src/problem/decoder.h says what a block computes.
#pragma once

#include <span>
#include <vector>

#include "qfuse/fused.h"

namespace qfuse::detail {

// A decoder keeps the addresses of all the views in these three, which must be dense. It reads their values anew in
// each step.

struct LinearLayer {
  Packed weight;
  Scheme tokens;
  std::optional<View> bias{};
  Exchange exchange = Exchange::plain;
  std::optional<ExchangeScales> exchange_scales{};
};

struct NormLayer {
  View gamma;
  std::optional<View> beta{};
  NormOptions options{};
  bool adds_one = false;
};

struct BlockLayers {
  NormLayer attention_norm;
  std::vector<LinearLayer> qkv;
  std::optional<NormLayer> query_norm;
  std::optional<NormLayer> key_norm;
  LinearLayer output;
  std::optional<NormLayer> after_attention;
  NormLayer mlp_norm;
  std::vector<LinearLayer> gate_up;
  LinearLayer down;
  std::optional<NormLayer> after_mlp;
  int64_t head_size;
  int64_t group;         // how many of the model's query heads share a key head
  int64_t first_member;  // the place in its group of this rank's first query head
  double score_scale;
  double score_cap;
  bool turns;
  Activation activation;
  double branch_factor;
};

struct BlockStep {
  // (sequences, key heads, positions, head size). The new tokens' are written to the last positions.
  View keys;
  View values;
  int mask;      // an index, or -1 for the causal one
  int rotation;  // an index, for a block that turns
};

struct DecoderStep {
  View hidden;  // (sequences, tokens, width), dense; the result replaces it
  std::span<const BlockStep> blocks;
  std::span<const View> masks;      // uint8, 0 or 1; (sequences or 1, 1, tokens, at least the positions)
  std::span<const View> rotations;  // the cosines and then the sines of each; (sequences or 1, tokens, turned elements)
  Communicator* comm = nullptr;
};

struct DecoderState;

// It never changes, and may serve many contexts at once.
class [[gnu::visibility("default")]] Decoder {
 public:
  // `type` is that of the hidden states and the caches.
  Decoder(Context & context, std::span<const BlockLayers> blocks, const std::optional<NormLayer>& final_norm,
          DataType type);

  void run(Context & context, const DecoderStep& step) const;

 private:
  std::shared_ptr<const DecoderState> state_;
};

struct HeadStep {
  View x;  // (..., k)
  LinearLayer rest;
  View channels;         // int64, dense; for `rest` these channels of x count as zeros
  View channel_weights;  // (channels, n), with dense rows
  // (..., vocabulary), dense. This rank's n columns start at `first`, and with a communicator it gets the others' too.
  View logits;
  int64_t first = 0;
  Communicator* comm = nullptr;
};

// For a few tokens.
[[gnu::visibility("default")]] void run_head(Context& context, const HeadStep& step);

}  // namespace qfuse::detail
