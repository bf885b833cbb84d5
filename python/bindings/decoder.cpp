// The descriptions come as the named tuples of qfuse/torch/_native_blocks.py, and are read by their fields' names.
#include "decoder.h"

#include <nanobind/stl/tuple.h>

#include <cstring>
#include <numeric>

#include "contexts.h"
#include "core/data_type.h"
#include "core/hash.h"
#include "gil.h"
#include "qfuse/detail/decoder.h"
#include "qfuse/linear.h"
#include "ranks.h"
#include "tensors.h"

namespace qfuse::python {
namespace {

template <typename Enum>
Enum enum_of(nb::handle number) {
  return static_cast<Enum>(nb::cast<uint8_t>(number));
}

detail::LinearLayer linear_of(nb::handle layer) {
  const auto form = nb::cast<nb::tuple>(layer.attr("tokens"));
  detail::LinearLayer result{
      nb::cast<Packed>(layer.attr("weight")),
      {enum_of<DataType>(form[0]), enum_of<Granularity>(form[1]), nb::cast<bool>(form[2]), nb::cast<bool>(form[3])},
      view_or_none(layer.attr("bias"), "bias"),
      enum_of<Exchange>(layer.attr("exchange"))};
  if (result.exchange == Exchange::int8) {
    result.exchange_scales = {view_of(layer.attr("partial_scales"), "exchange_scales.partial"),
                              view_of(layer.attr("sum_scales"), "exchange_scales.sum")};
  }
  return result;
}

std::vector<detail::LinearLayer> linears_of(nb::handle layers) {
  std::vector<detail::LinearLayer> all;
  for (const nb::handle layer : layers) all.push_back(linear_of(layer));
  return all;
}

detail::NormLayer norm_of(nb::handle norm) {
  return {view_of(norm.attr("gamma"), "gamma"),
          view_or_none(norm.attr("beta"), "beta"),
          {enum_of<Norm>(norm.attr("kind")), real_of(norm.attr("epsilon"), "epsilon")},
          nb::cast<bool>(norm.attr("adds_one"))};
}

std::optional<detail::NormLayer> norm_or_none(nb::handle norm) {
  return norm.is_none() ? std::nullopt : std::optional(norm_of(norm));
}

detail::BlockLayers block_of(nb::handle block) {
  return {.attention_norm = norm_of(block.attr("attention_norm")),
          .qkv = linears_of(block.attr("qkv")),
          .query_norm = norm_or_none(block.attr("query_norm")),
          .key_norm = norm_or_none(block.attr("key_norm")),
          .output = linear_of(block.attr("output")),
          .after_attention = norm_or_none(block.attr("after_attention")),
          .mlp_norm = norm_of(block.attr("mlp_norm")),
          .gate_up = linears_of(block.attr("gate_up")),
          .down = linear_of(block.attr("down")),
          .after_mlp = norm_or_none(block.attr("after_mlp")),
          .head_size = integer_of(block.attr("head_size"), "head_dim"),
          .group = integer_of(block.attr("group"), "group"),
          .first_member = integer_of(block.attr("first_member"), "first_member"),
          .score_scale = real_of(block.attr("score_scale"), "scaling"),
          .score_cap = real_of(block.attr("score_cap"), "attn_logit_softcapping"),
          .turns = nb::cast<bool>(block.attr("turns")),
          .activation = enum_of<Activation>(block.attr("activation")),
          .branch_factor = real_of(block.attr("branch_factor"), "residual_multiplier")};
}

detail::Decoder make_decoder(nb::handle blocks, nb::handle final_norm, nb::handle like) {
  std::vector<detail::BlockLayers> layers;
  for (const nb::handle block : blocks) layers.push_back(block_of(block));
  const View hidden = view_of(like, "hidden");
  return {*context_for(like, hidden), layers, norm_or_none(final_norm), hidden.type};
}

std::vector<View> views_of(nb::handle tensors, const char* name) {
  std::vector<View> views;
  for (const nb::handle tensor : tensors) views.push_back(view_of(tensor, name));
  return views;
}

// `caches` has the keys and then the values of each block, and `choices` the indices of its mask and its rotation.
void run_decoder(nb::handle decoder, nb::handle hidden, nb::handle caches, nb::handle choices, nb::handle masks,
                 nb::handle rotations, nb::handle comm) {
  const auto group = communicator_of(comm);
  const auto states = nb::cast<nb::list>(caches);
  const auto indices = nb::cast<nb::list>(choices);
  if (indices.size() != states.size()) refuse("choices", " has another length than caches, but must have the same");
  std::vector<detail::BlockStep> blocks;
  blocks.reserve(states.size() / 2);
  for (size_t first = 0; first + 1 < states.size(); first += 2) {
    blocks.push_back({view_of(states[first], "the cache of keys"), view_of(states[first + 1], "the cache of values"),
                      nb::cast<int>(indices[first]), nb::cast<int>(indices[first + 1])});
  }
  const std::vector<View> mask_views = views_of(masks, "the mask");
  const std::vector<View> rotation_views = views_of(rotations, "position_embeddings");
  const detail::DecoderStep step{view_to_write(hidden, "hidden"), blocks, mask_views, rotation_views, group.get()};
  const auto context = context_for(hidden, step.hidden);
  const auto& plan = nb::cast<const detail::Decoder&>(decoder);
  const WithoutGil others_may_run;
  plan.run(*context, step);
}

void run_head(nb::handle x, nb::handle rest, nb::handle channels, nb::handle channel_weights, nb::handle logits,
              int64_t first, nb::handle comm) {
  const auto group = communicator_of(comm);
  const detail::HeadStep step{view_of(x, "x"),
                              linear_of(rest),
                              view_of(channels, "channels"),
                              view_of(channel_weights, "channel_weights"),
                              view_to_write(logits, "logits"),
                              first,
                              group.get()};
  const auto context = context_for(logits, step.logits);
  const WithoutGil others_may_run;
  detail::run_head(*context, step);
}

// The embeddings of some tokens. This rank's table has the rows of its `share` of the ids, and keeps some channels in
// floats. The ids are dense int64, and `result` is dense with a row for each.
void run_embedding(nb::handle ids, nb::handle table, nb::handle channels, nb::handle channel_weights, nb::handle result,
                   const nb::tuple& share, nb::handle comm) {
  const auto [first, end, vocabulary] = nb::cast<std::tuple<int64_t, int64_t, int64_t>>(share);
  const View given = view_of(ids, "ids");
  const View large = view_of(channels, "channels");
  const View weights = view_of(channel_weights, "channel_weights");
  const View target = view_to_write(result, "result");
  const int64_t width = target.shape.back();
  const int64_t size = bytes_of(target.type);
  const int64_t count = std::accumulate(given.shape.begin(), given.shape.end(), int64_t{1}, std::multiplies());
  const std::span tokens(static_cast<const int64_t*>(given.data), count);
  std::vector<int64_t> rows;
  for (const int64_t id : tokens) {
    if (id < 0 || id >= vocabulary) {
      const auto [least, most] = std::ranges::minmax(tokens);
      throw nb::index_error(("the token ids run from " + std::to_string(least) + " to " + std::to_string(most) +
                             ", but may run from 0 to " + std::to_string(vocabulary - 1))
                                .c_str());
    }
    rows.push_back(std::clamp(id, first, end - 1) - first);
  }
  const auto group = communicator_of(comm);
  const auto context = context_for(result, target);
  const auto& packed = nb::cast<const Packed&>(table);
  const WithoutGil others_may_run;
  dequantize_rows(*context, packed, rows, View(target.data, target.type, {count, width}));
  for (int64_t index = 0; index < count; ++index) {
    std::byte* const row = static_cast<std::byte*>(target.data) + index * width * size;
    for (int64_t channel = 0; channel < large.shape[0]; ++channel) {
      const int64_t place = channel * weights.strides[0] + rows[index] * weights.strides[1];
      std::memcpy(row + static_cast<const int64_t*>(large.data)[channel * large.strides[0]] * size,
                  static_cast<const std::byte*>(weights.data) + place * size, size);
    }
    // Each rank adds zeros for the others' tokens.
    if (rows[index] + first != tokens[index]) std::memset(row, 0, width * size);
  }
  if (group) all_reduce(*context, *group, target, target);
}

// Of the shapes, types and bytes of some tensors on the CPU, for ranks to compare. Ranks that were built differently
// may get different ones, which only sends them on to a slower comparison.
uint64_t fingerprint(nb::handle tensors) {
  uint64_t hash = kEmptyHash;
  for (const nb::handle tensor : tensors) {
    const View view = view_of(tensor, "an input");
    hash = hash_word(static_cast<uint64_t>(view.type), hash);
    int64_t count = 1;
    for (int axis = view.rank(); axis-- > 0; count *= view.shape[axis]) {
      if (view.device != Device{} || (view.shape[axis] > 1 && view.strides[axis] != count))
        refuse("an input", " has strides or is on a GPU, but must be dense and on the CPU");
      hash = hash_word(view.shape[axis], hash);
    }
    const std::string_view bytes(static_cast<const char*>(view.data), bytes_of(view.type, count));
    hash = hash_word(std::hash<std::string_view>()(bytes), hash);
  }
  return hash;
}

}  // namespace

void define_decoder(nb::module_& module) {
  nb::class_<detail::Decoder>(module, "Decoder");  // NOLINT(bugprone-unused-raii): the module keeps it.
  define(module, "make_decoder", make_decoder);
  define(module, "run_decoder", run_decoder);
  define(module, "run_head", run_head);
  define(module, "run_embedding", run_embedding);
  define(module, "fingerprint", fingerprint);
}

}  // namespace qfuse::python
