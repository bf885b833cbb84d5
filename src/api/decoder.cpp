#include "qfuse/detail/decoder.h"

#include "api/call.h"
#include "api/exchange_rules.h"
#include "api/product_rules.h"
#include "core/error.h"

namespace qfuse::detail {

struct DecoderState {
  std::vector<DecoderBlock> blocks;
  std::vector<Packed> weights;  // keeps their memory
  std::string_view weight_layout;
  DataType type;
  int64_t width;
  DecoderNorm final_norm{};
};

namespace {

DenseRow dense_row(const std::optional<View>& view, std::string_view name, int64_t count) {
  if (!view) return {};
  const api::Argument row({}, *view, name, kLayerFloats);
  row.expect_shape({{count}});
  require(is_contiguous(*view), name, " has strides ", view->strides, ", but must be dense");
  return {bytes_at(*view), view->type};
}

DecoderNorm checked_norm(const NormLayer& given, int64_t width) {
  NormProblem options;
  api::check_norm_options(given.options, options);
  return {dense_row(given.gamma, "gamma", width), dense_row(given.beta, "beta", width), options.epsilon,
          options.subtract_mean, given.adds_one};
}

DecoderNorm checked_rms_norm(const std::optional<NormLayer>& given, int64_t width) {
  if (!given) return {};
  require(given->options.norm == Norm::rms && !given->beta,
          "a norm without a matmul after it subtracts the mean or has a beta, but must be a plain rms norm");
  return checked_norm(*given, width);
}

DecoderLinear checked_linear(const backend::Engine& engine, const LinearLayer& given) {
  const api::CheckedWeight weight(engine, given.weight);
  const Scheme tokens = given.tokens;
  api::expect_partners(tokens, weight.scheme);
  const GranularityFacts& facts = *facts_of(tokens.granularity);
  const bool in_integers = tokens.type == DataType::int8 && !facts.format.grouped();
  ProductProblem product;
  weight.describe(product);
  api::scales_shape("a layer's input", {1, product.k}, tokens);
  require(facts.format.rows == 1 && !(in_integers && (weight.has_zero_points || product.k > kMaxIntegerDepth)),
          "a layer's input has granularity ", tokens.granularity, ", but must have smaller groups");
  const ScaleFormat& groups = product.weight_groups.format;
  return {.n = product.n,
          .k = product.k,
          .weights = product.weights,
          .groups = groups,
          .scales = groups.grouped() ? product.weight_groups.values : product.column_scales,
          .tokens = {tokens.type, facts.format, tokens.rotated, tokens.ceil_scales, formats::usual_top_of(tokens.type)},
          .bias = dense_row(given.bias, "bias", product.n),
          .partial_scales = {},
          .sum_scales = {}};
}

class BlockRules {
 public:
  BlockRules(const backend::Engine& engine, DecoderState& state) : engine_(engine), state_(state) {}

  DecoderBlock check(const BlockLayers& given) {
    DecoderBlock block;
    block.attention_norm = checked_norm(given.attention_norm, state_.width);
    block.qkv = side_by_side(given.qkv, 3);
    block.output = summing(given.output);
    block.attention = attention(given, block);
    block.query_norm = checked_rms_norm(given.query_norm, given.head_size);
    block.key_norm = checked_rms_norm(given.key_norm, given.head_size);
    block.turns = given.turns;
    block.after_attention = checked_rms_norm(given.after_attention, state_.width);

    const ActivationFacts& activation = api::checked_activation(given.activation);
    block.function = activation.function;
    block.gated = activation.gated;
    block.mlp_norm = checked_norm(given.mlp_norm, state_.width);
    block.gate_up = side_by_side(given.gate_up, activation.gated ? 2 : 1);
    block.down = summing(given.down);
    const DecoderLinear& up = block.gate_up.back();
    for (const DecoderLinear& layer : block.gate_up) {
      const int64_t rows = block.down.k * (activation.gated && block.gate_up.size() == 1 ? 2 : 1);
      require(layer.n == rows, "a layer before the activation has ", layer.n, " rows, but must have ", rows);
      require(layer.weights.type == up.weights.type && layer.groups == up.groups,
              "the gate and the up projection have different schemes, but must have the same");
    }
    block.after_mlp = checked_rms_norm(given.after_mlp, state_.width);
    block.branch_factor = static_cast<float>(given.branch_factor);
    return block;
  }

 private:
  DecoderLinear linear(const LinearLayer& given) {
    state_.weights.push_back(given.weight);
    return checked_linear(engine_, given);
  }

  // One layer, or one for each of the `parts`.
  std::vector<DecoderLinear> side_by_side(const std::vector<LinearLayer>& given, size_t parts) {
    require(given.size() == 1 || given.size() == parts, given.size(), " layers read one norm, but there must be 1 or ",
            parts);
    std::vector<DecoderLinear> layers;
    for (const LinearLayer& layer : given) {
      require(layer.tokens == given[0].tokens,
              "layers that read one norm have different inputs, but must have the same");
      const int64_t k = layers.emplace_back(linear(layer)).k;
      require(k == state_.width, "a layer after a norm has k = ", k, ", but must have the width, ", state_.width);
    }
    return layers;
  }

  DecoderLinear summing(const LinearLayer& given) {
    DecoderLinear layer = linear(given);
    require(layer.n == state_.width, "a layer before an add has n = ", layer.n, ", but must have the width, ",
            state_.width);
    const View sum(static_cast<void*>(nullptr), state_.type, {layer.n});
    layer.exchange =
        api::check_exchange(sum, given.exchange, given.exchange_scales, api::fp8_exchange_for(given.tokens.type),
                            [](const api::Argument& /*steps*/) {})
            .kind;
    if (given.exchange_scales) {
      layer.partial_scales = dense_row(given.exchange_scales->partial, "exchange_scales.partial", layer.n);
      layer.sum_scales = dense_row(given.exchange_scales->sum, "exchange_scales.sum", layer.n);
    }
    return layer;
  }

  static AttentionShape attention(const BlockLayers& given, const DecoderBlock& block) {
    const int64_t size = given.head_size;
    require(size >= 1 && size <= kMostHeadSize, "a head has ", size, " elements, but may have 1 to ", kMostHeadSize);
    const int64_t queries = block.output.k;
    const bool merged = block.qkv.size() == 1;
    const int64_t keys = merged ? (block.qkv[0].n - queries) / 2 : block.qkv[1].n;
    const bool add_up =
        merged ? queries + 2 * keys == block.qkv[0].n : block.qkv[0].n == queries && block.qkv[2].n == keys;
    require(given.first_member >= 0 && given.first_member < given.group, "first_member is ", given.first_member,
            ", but must lie in a group of ", given.group);
    const AttentionShape shape{queries / size,
                               given.group,
                               given.first_member,
                               size,
                               static_cast<float>(given.score_scale),
                               static_cast<float>(given.score_cap)};
    require(add_up && queries > 0 && queries % size == 0 && keys == shape.key_heads() * size, "attention has ", queries,
            " outputs and ", keys, " keys, but must have as many queries and values, and one key head of ", size,
            " for each ", given.group, " query heads");
    return shape;
  }

  const backend::Engine& engine_;
  DecoderState& state_;
};

// The same for each sequence, if there is only one.
View for_each_sequence(View view, int64_t sequences) {
  if (view.shape[0] == 1) view.strides[0] = 0;
  if (view.shape[0] == 1) view.shape[0] = sequences;
  return view;
}

class StepRules {
 public:
  StepRules(const DecoderState& state, const DecoderStep& step)
      : state_(state), step_(step), hidden_({}, step.hidden, "hidden", {state.type}, "", api::Use::output) {
    hidden_.expect_rank(3, 3, ", (sequences, tokens, width)");
    hidden_.expect_not_empty();
    hidden_.expect_shape({with_last(hidden_.shape(), state.width)});
    require(is_contiguous(step.hidden), "hidden has strides ", step.hidden.strides, ", but must be dense");
    require(step.blocks.size() == state.blocks.size(), "there are caches for ", step.blocks.size(),
            " blocks, but there must be for ", state.blocks.size());
    for (size_t index = 0; index + 1 < step.rotations.size(); index += 2)
      rotations_.push_back(rotation(step.rotations[index], step.rotations[index + 1]));
    inputs_.reserve(state.blocks.size());
    for (size_t index = 0; index < state.blocks.size(); ++index)
      inputs_.push_back(block_inputs(state.blocks[index], step.blocks[index]));
  }

  [[nodiscard]] DecoderProblem problem() const {
    return {state_.blocks,
            inputs_,
            rotations_,
            sequences(),
            tokens(),
            state_.width,
            Matrix::of_rows(step_.hidden.data, state_.type, state_.width),
            state_.final_norm};
  }

 private:
  [[nodiscard]] int64_t sequences() const { return hidden_.shape()[0]; }
  [[nodiscard]] int64_t tokens() const { return hidden_.shape()[1]; }

  [[nodiscard]] Rotation rotation(const View& cosines, const View& sines) const {
    const auto checked = [&](const View& view, std::string_view name) {
      const api::Argument angles({}, view, name, kLayerFloats);
      angles.expect_rank(3, 3);
      const int64_t width = cosines.shape.back();
      angles.expect_shape({{sequences(), tokens(), width}, {1, tokens(), width}}, ", a row for each new token");
      return Matrix(for_each_sequence(view, sequences()), 1);
    };
    return {checked(cosines, "cosines"), checked(sines, "sines"), cosines.shape.back()};
  }

  [[nodiscard]] CachedStates states(const View& view, std::string_view name, const Dims& shape) const {
    const api::Argument cached({}, view, name, {state_.type}, ", as hidden has", api::Use::output);
    cached.expect_shape({shape}, ", (sequences, this rank's key heads, positions, head size)");
    require(view.strides[3] == 1 || shape[3] == 1, name, " has strides ", view.strides, ", but the last must be 1");
    return {bytes_at(view), view.strides[0], view.strides[1], view.strides[2]};
  }

  [[nodiscard]] AttentionMask mask(int index, int64_t positions) const {
    if (index < 0) return {};
    require(index < std::ssize(step_.masks), "a block takes mask ", index, ", but there are ", step_.masks.size());
    const api::Argument given({}, step_.masks[index], "the mask", {DataType::uint8});
    given.expect_rank(4, 4);
    const int64_t columns = std::max(given.shape()[3], positions);
    given.expect_shape({{sequences(), 1, tokens(), columns}, {1, 1, tokens(), columns}});
    const View view = for_each_sequence(given.view(), sequences());
    require(view.strides[3] == 1 || columns == 1, "the mask has strides ", view.strides, ", but the last must be 1");
    return {bytes_at(view), view.strides[0], view.strides[2]};
  }

  [[nodiscard]] BlockInputs block_inputs(const DecoderBlock& block, const BlockStep& given) const {
    const int64_t positions = given.keys.rank() == 4 ? given.keys.shape[2] : 0;
    require(positions >= tokens() && positions <= INT32_MAX, "the keys have shape ", given.keys.shape,
            ", but must have ", tokens(), " to ", INT32_MAX, " positions");
    const Dims shape{sequences(), block.attention.key_heads(), positions, block.attention.size};
    if (block.turns) {
      require(given.rotation >= 0 && given.rotation < std::ssize(rotations_), "a block takes rotation ", given.rotation,
              ", but there are ", rotations_.size());
      const int64_t turned = rotations_[given.rotation].width;
      require(turned % 2 == 0 && turned <= block.attention.size, "the cosines are for ", turned,
              " elements, but must be for an even number up to ", block.attention.size);
    }
    return {states(given.keys, "the cache of keys", shape), states(given.values, "the cache of values", shape),
            positions, mask(given.mask, positions), given.rotation};
  }

  const DecoderState& state_;
  const DecoderStep& step_;
  api::Argument hidden_;
  std::vector<Rotation> rotations_;
  std::vector<BlockInputs> inputs_;
};

}  // namespace

Decoder::Decoder(Context& context, std::span<const BlockLayers> blocks, const std::optional<NormLayer>& final_norm,
                 DataType type) {
  api::run_call(context, [&](backend::Engine& engine) {
    require(!blocks.empty(), "there are no blocks, but a decoder needs one");
    require(is_layer_float(type), "type is ", type, ", but must be ", listed(kLayerFloats));
    const auto state = std::make_shared<DecoderState>(
        DecoderState{{}, {}, engine.weight_layout(), type, blocks[0].output.weight.shape()[0]});
    BlockRules rules(engine, *state);
    for (const BlockLayers& block : blocks) state->blocks.push_back(rules.check(block));
    state->final_norm = checked_rms_norm(final_norm, state->width);
    state_ = state;
  });
}

void Decoder::run(Context& context, const DecoderStep& step) const {
  api::run_call(context, step.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    require(engine.weight_layout() == state_->weight_layout, "the weights were packed for ", state_->weight_layout,
            ", but must be for this context's ", engine.weight_layout());
    engine.run(StepRules(*state_, step).problem(), group);
  });
}

void run_head(Context& context, const HeadStep& step) {
  api::run_call(context, step.comm, [&](backend::Engine& engine, comm::Communicator* group) {
    const DecoderLinear layer = checked_linear(engine, step.rest);
    const api::Argument x({}, step.x, "x", kLayerFloats);
    x.expect_rank(1, kMaxRank);
    x.expect_shape({with_last(x.shape(), layer.k)}, ", with the weight's k last");
    const api::Argument logits({}, step.logits, "logits", kLayerFloats, "", api::Use::output);
    logits.expect_rank(x.rank(), x.rank());
    const int64_t columns = logits.shape().back();
    logits.expect_shape({with_last(x.shape(), columns)});
    const api::Argument channels({}, step.channels, "channels", {DataType::int64});
    const api::Argument weights({}, step.channel_weights, "channel_weights", kLayerFloats);
    weights.expect_shape({{channels.elements(), layer.n}});
    require(is_contiguous(step.logits) && is_contiguous(step.channels) && weights.matrix(1).dense_rows(),
            "the logits, the channels or their weights have strides, but must be dense");
    require(step.first >= 0 && step.first <= columns - layer.n, "the weight's rows start at ", step.first, ", but all ",
            layer.n, " must lie among the ", columns, " logits");
    const std::span large(static_cast<const int64_t*>(step.channels.data), channels.elements());
    for (const int64_t channel : large)
      require(channel >= 0 && channel < layer.k, "channels holds ", channel, ", but may hold 0 to ", layer.k - 1);

    const DataType type = logits.type();
    // Each rank adds zeros to the others' shares, so the sum is exact.
    if (group != nullptr) engine.fill(step.logits.data, 0, bytes_of(type, logits.elements()));
    engine.run(HeadProblem{layer, x.elements() / layer.k, x.matrix(1), large, weights.matrix(1),
                           Matrix::of_rows(bytes_at(step.logits) + bytes_of(type, step.first), type, columns)});
    if (group == nullptr) return;
    engine.run(dense_all_reduce(type, Reduction::sum, logits.elements(), step.logits.data, step.logits.data), *group);
  });
}

}  // namespace qfuse::detail
