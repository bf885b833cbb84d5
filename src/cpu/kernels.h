// What the drivers ask of an instruction set. Kernels keep no state, allocate nothing, and touch only the elements
// that they are given. Pointers to a caller's tensors need no alignment; a null one means that the input is absent.
#pragma once

#include <array>
#include <string>

#include "cpu/prefetcher.h"
#include "problem/exchange.h"

namespace qfuse::cpu {

// One entry for each of fp32, fp16 and bf16.
template <typename Entry>
struct ByFloatType {
  std::array<Entry, 3> entries{};

  Entry& operator[](DataType type) { return entries[static_cast<size_t>(type)]; }
  const Entry& operator[](DataType type) const { return entries[static_cast<size_t>(type)]; }
};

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

// Two runs like the present one, which a kernel that waits for no memory fetches as it goes.
using Upcoming = std::array<const std::byte*, 2>;

struct NormKernels {
  using Add = Moments(const std::byte* x1, const std::byte* x2, const std::byte* bias, int64_t count, float* x,
                      std::byte* sum);
  using Quantize = void(const float* x, Normalization, int64_t count, std::byte* codes, Upcoming);
  // Writes t and returns max|t|, which is not finite if some t is not.
  using Smooth = float(const float* x, Normalization, int64_t count, float* t, Upcoming);
  using Round = void(const float* t, float scale, int64_t count, std::byte* codes, Upcoming);

  Add* add;
  ByFloatType<Quantize*> divide;  // by the type of the scales
  ByFloatType<Quantize*> multiply;
  Smooth* smooth;
  Round* round;
};

// ---- The product. Elements are one-byte codes, and a quad is four of them that follow each other along k.
// A panel holds a block of the weights as [quad][column], for Kernels::panel_columns columns.

constexpr int64_t kMaxPanelColumns = 64;
// Each quad takes one, two or four multiply instructions, and a block along k takes this many.
constexpr int64_t kBlockSteps = 128;
constexpr int64_t kMaxBlockDepth = 4 * kBlockSteps;

// The values of a float format's codes, in the forms that the look-up instructions want.
struct alignas(kCacheLine) CodeTable {
  std::array<uint16_t, 256> bf16;
  // The halves of bf16's first 128 entries. The others repeat those with the sign bit set, except perhaps 0x80.
  std::array<uint8_t, 128> low_bytes;
  std::array<uint8_t, 128> high_bytes;
  bool negative_zero_is_nan;
};

// totals += activations x panel, for one block along k. Totals are int32 for int8 codes, and else fp32.
struct PanelProduct {
  const uint32_t* activations;  // kBlockSteps words for each row, from pack_activations
  const uint32_t* panel;
  const CodeTable* table;  // the panel's
  int64_t rows;
  int64_t quads;
  uint32_t* totals;
  int64_t totals_stride;
  bool first;  // the totals count as zero, whatever they hold
  // With scales, each group's sum is multiplied by (row scale * column scale) before it joins the total.
  int64_t group_quads;
  const float* row_scales;  // [row][group], with room for all the groups of a full block
  int64_t row_scales_stride;
  const float* column_scales;  // [group][column]
  uint32_t* spare;             // kBlockSteps words for each column
};

struct ProductKernels {
  int64_t block_depth;
  // Packs one row of one block, `depth` being a multiple of panel_columns. Returns what the row's totals must gain.
  uint32_t (*pack_activations)(const std::byte* codes, int64_t depth, const CodeTable*, uint32_t* packed);
  void (*multiply)(const PanelProduct&, Prefetcher&);
  // Turns totals into ((total + row_offset + bias) * column_scale) * row_scale, as fp32, in place.
  void (*dequantize)(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                     const float* column_scales, float row_scale);
};

// Makes a panel from whole columns of codes; `depth` is a multiple of panel_columns.
using PackPanel = void(const std::byte* codes, int64_t stride, int64_t depth, uint32_t* panel, Prefetcher&);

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

  int64_t panel_columns;
  PackPanel* pack_plain;       // from [k][n]
  PackPanel* pack_transposed;  // from [n][k]
  ProductKernels int8_product;
  ProductKernels float_product;
  // totals += sums * column_scales * row_scale, right even where the scales' own product is beyond fp32.
  void (*add_widely_scaled)(const float* sums, const float* column_scales, float row_scale, int64_t count,
                            float* totals);

  std::array<ByFloatType<CodecKernels>, 4> codecs;  // by ExchangeKind and the type of the output
  std::array<ByFloatType<Combine*>, 4> reductions;  // by Reduction
};

}  // namespace qfuse::cpu
