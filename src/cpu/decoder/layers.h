// From a model's short descriptions of its layers to the operators' problems.
#pragma once

#include "cpu/context.h"
#include "cpu/scratch.h"
#include "problem/decoder.h"

namespace qfuse::cpu {

// For so many rows of a layer's inputs.
inline QuantizedMatrix room_for_tokens(const DecoderLinear& reader, int64_t rows, Room& room) {
  const TokenForm& form = reader.tokens;
  const int64_t groups = form.scales.grouped() ? ceil_div(reader.k, form.scales.depth) : 1;
  const int64_t scales_start = round_up(bytes_of(form.type, rows * reader.k), kCacheLine);
  std::byte* const memory = room.bytes(scales_start + bytes_of(form.scales.type, rows * groups));
  return {.codes = Matrix::of_rows(memory, form.type, reader.k),
          .scales = {Matrix::of_rows(memory + scales_start, form.scales.type, groups), form.scales},
          .rotated = form.rotated,
          .ceil = form.ceil,
          .top = form.top};
}

inline int64_t code_bytes(const DecoderLinear& layer) { return bytes_of(layer.weights.type, layer.n * layer.k); }

// Whether a model with so many bytes of weights comes from memory in each step. Its weights then had better stay out of
// the caches, where they would push out the keys, the values and the caller's own code. A core's share of the last
// cache is at most 12 MiB, so this is twice what could stay.
inline bool outgrows_caches(const Context& context, int64_t bytes) { return bytes > 24 * kMiB * context.threads(); }

// The layer's bias is no part of a product.
inline void describe_product(const DecoderLinear& layer, int64_t rows, const QuantizedMatrix& tokens, bool read_once,
                             ProductProblem& product) {
  product.m = rows;
  product.n = layer.n;
  product.k = layer.k;
  product.weights = layer.weights;
  product.weights.read_once = read_once;
  product.set_activations(tokens.codes, tokens.scales);
  product.weight_groups.format = layer.groups;
  product.weight_groups.batch_rows = layer.n;
  product.weight_groups.values = layer.groups.grouped() ? layer.scales : Matrix();
  product.column_scales = layer.groups.grouped() ? Matrix() : layer.scales;
}

}  // namespace qfuse::cpu
