// What the drivers ask of an instruction set. Kernels keep no state, allocate nothing, and touch only the elements
// that they are given. Pointers to a caller's tensors need no alignment; a null one means that the input is absent.
#pragma once

#include <array>
#include <string>

#include "cpu/product_kernels.h"
#include "problem/exchange.h"

namespace qfuse::cpu {

// One entry for each type up to kLast.
template <typename Entry, DataType kLast>
struct ByType {
  std::array<Entry, static_cast<size_t>(kLast) + 1> entries{};

  [[gnu::always_inline]] Entry& operator[](DataType type) { return entries[static_cast<size_t>(type)]; }
  const Entry& operator[](DataType type) const { return entries[static_cast<size_t>(type)]; }
};

// For fp32, fp16 and bf16.
template <typename Entry>
using ByFloatType = ByType<Entry, DataType::bfloat16>;

// ---- Add + LayerNorm + quantize: each call covers a run of one row.

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // the sum of squared distances from the mean
};

// y = ((x - mean) * factor + shift) * gamma + beta. `shift` carries the part of the mean that fp32 cannot.
struct Normalization {
  float mean;
  float factor;
  float shift;
  const std::byte* gamma;
  const std::byte* beta;
  const std::byte* scales;
  const std::byte* zero_points;
};

struct Traffic {
  // Two runs like the present one, of which the kernel fetches every other cache line as it goes; or null.
  std::array<const std::byte*, 2> upcoming;
  // The outputs are too large for the caches, so reading their old values into them would be a waste.
  bool past_caches;
};

// One run of each input, and where their sum goes: as floats, and if wanted in their own type.
struct Addition {
  const std::byte* x1;
  const std::byte* x2;
  const std::byte* bias;
  int64_t count;
  float* x;
  std::byte* sum;
};

// The passes that earlier rows still need, when a row is added. With static scales, x is quantized to `codes`. With
// dynamic ones, t is rounded to `codes` if there are any, and x is smoothed to t.
struct EarlierRows {
  Normalization by;
  std::byte* codes;
  bool past_caches;
  float* t;
  float scale;    // for t; one that has_quick_quotients
  float largest;  // of the new t
};

[[gnu::always_inline]] inline bool has_quick_quotients(float scale) { return scale > 0x1p-60F && scale < 0x1p60F; }

struct NormKernels {
  using Add = Moments(Addition, Traffic);
  // The same bits in one loop, which keeps memory busy during all the arithmetic. Only for the usual inputs: x1 and
  // beta, and no bias, zero points or smoothing.
  using Overlapped = Moments(Addition, Traffic, EarlierRows&);
  using Quantize = void(const float* x, Normalization, int64_t count, std::byte* codes, Traffic);
  // Writes t and returns max|t|, which is not finite if some t is not.
  using Smooth = float(const float* x, Normalization, int64_t count, float* t, Traffic);
  using Round = void(const float* t, float scale, int64_t count, std::byte* codes, bool past_caches);

  Add* add;
  ByFloatType<Quantize*> divide;  // by the type of the scales
  ByFloatType<Quantize*> multiply;
  Smooth* smooth;
  Round* round;
  // A set has both of these or neither.
  ByFloatType<Overlapped*> add_and_divide;
  Overlapped* add_and_round;
};

// ---- Quantizers: each call covers a run of one row.

struct Quantizer {
  // Returns the scale for sizes up to `largest`. If that is 0 or NaN, the codes are 0.
  float (*encode)(const float* values, int64_t count, float largest, std::byte* codes);
  void (*encode_mx)(const float* values, int64_t count, std::byte* codes, std::byte* scales);
};

// ---- The exchange: each call covers a run of pieces in one row.

struct WireScales {
  const std::byte* partial;
  const std::byte* sum;
};

// Reduces the ranks' runs in rank order. `result` may be one of them.
using Combine = void(const std::byte* const* runs, int ranks, WireScales, int64_t count, std::byte* result);

struct CodecKernels {
  void (*encode)(const float* product, const std::byte* addend, WireScales, int64_t count, std::byte* wire);
  Combine* combine;
  void (*decode)(const std::byte* wire, WireScales, int64_t count,
                 std::byte* output);  // null if the wire is the output
};

struct Kernels {
  std::string name;
  ByFloatType<NormKernels> norm;  // by the type of the inputs

  ByFloatType<void (*)(const std::byte* elements, int64_t count, float* values)> to_floats;
  ByFloatType<void (*)(const float* values, int64_t count, std::byte* elements)> from_floats;
  // max|value|, which is not finite if some value is not.
  float (*largest)(const float* values, int64_t count);
  ByType<Quantizer, DataType::e2m1> quantizers;

  int64_t panel_columns;
  PackPanel* pack_plain;       // from [k][n]
  PackPanel* pack_transposed;  // from [n][k]
  TransposeWords* transpose_words;
  ProductKernels int8_product;
  ProductKernels float8_product;
  ProductKernels fp4_weight_product;  // for any activations
  ProductKernels fp4_product;         // for FP4 on both sides
  Rescale* rescale_integers;
  Rescale* rescale_floats;

  void (*copy_past_caches)(const std::byte* source, int64_t bytes, std::byte* target);
  void (*finish_stores)();  // makes those that went past the caches visible to other threads

  // output = (sum + bias) + residual. The output may be either of the others.
  ByFloatType<void (*)(const std::byte* sum, const float* bias, const std::byte* residual, int64_t count,
                       std::byte* output)>
      add_terms;
  std::array<ByFloatType<CodecKernels>, 4> codecs;  // by ExchangeKind and the type of the output
  std::array<ByFloatType<Combine*>, 4> reductions;  // by Reduction
};

}  // namespace qfuse::cpu
