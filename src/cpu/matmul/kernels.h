// What the product asks of an instruction set.
//
// A word is four bytes of codes that follow each other along k: four codes, or eight of FP4. A panel holds a block of
// the weights, for Kernels::panel_columns columns, as [band][word][column]. A band is a vector wide, and the bands may
// lie apart, so that reading a panel from memory makes several streams. A step is one multiply instruction; a word
// takes one to eight.
#pragma once

#include <array>

#include "cpu/matmul/prefetcher.h"

namespace qfuse::cpu {

constexpr int64_t kWordBytes = 4;
constexpr int kPanelBands = 4;
constexpr int64_t kMaxPanelColumns = 64;
// How far ahead in a stream a kernel fetches into the first-level cache.
constexpr int64_t kNearBytes = 512;
// A block along k takes this many steps.
constexpr int64_t kBlockSteps = 128;
constexpr int64_t kMaxBlockDepth = 4 * kBlockSteps;
constexpr int64_t kMaxBlockGroups = 16;
// The rows that the kernels work on at once.
constexpr int kRegisterRows = 6;

// The values of a float format's codes, in the forms that the look-up instructions want.
struct alignas(kCacheLine) CodeTable {
  std::array<uint16_t, 256> bf16;  // FP4's sixteen repeat
  // The halves of bf16's first 128 entries. The others repeat those with the sign bit set, except perhaps 0x80.
  std::array<uint8_t, 128> low_bytes;
  std::array<uint8_t, 128> high_bytes;
  bool negative_zero_is_nan;
};

// With scales, each group's sum is multiplied by (row scale * column scale) before it joins the total.
enum class Scaling : uint8_t { none, block, mx };

// totals += activations x panel, for all or part of one block along k. Totals are int32 for int8 codes, else fp32.
// Where along k the work is cut, at a multiple of 128 elements, changes no bit.
//
// With few rows a block is too little work for a call, so such a job may start with a block and go on over many.
struct PanelProduct {
  const uint32_t* activations;  // kBlockSteps words for each row
  int64_t rows_per_block;       // in the activations, and in their scales and starts
  const uint32_t* panel;
  int64_t band_stride;
  const std::byte* lines;  // for multiply_lines, in place of a panel: a whole number of vectors from each column
  int64_t line_stride;
  const CodeTable* table;  // the panel's
  int64_t rows;
  int64_t words;
  uint32_t* totals;
  int64_t totals_stride;
  bool first;  // the totals count as zero, whatever they hold

  Scaling scaling;
  int64_t group_words;
  const float* row_scales;  // [row][kMaxBlockGroups]

  const uint32_t* row_starts;  // [row][kMaxBlockGroups], from pack_codes
  const float* block_scales;   // [group]
  const uint32_t* exponents;   // E8M0 codes, as [word][column]. They and the row scales must be moderate.

  uint32_t* spare;  // kBlockSteps words for each column
};

// totals = activations x weights, for all of k, straight from the caller's int8 weights. With so few rows, making
// panels would cost more than multiplying. Integer sums have no order to keep, so lanes may run along k.
constexpr int kMostDirectRows = 3;
struct DirectProduct {
  const uint32_t* activations;  // [block][row][kBlockSteps]
  int64_t rows;
  int64_t depth;    // whole words, unless transposed
  int64_t columns;  // whole panels
  const std::byte* weights;
  bool transposed;
  int64_t line_stride;
  int64_t strip_stride;  // unless transposed, from a column to the one an NZ strip's width further on
  uint32_t* totals;
  int64_t totals_stride;
};

// One way to multiply. Both packers take one row of one block, padded with zeros to a multiple of 16 words.
struct ProductKernels {
  int64_t block_depth;
  int64_t few_rows;      // the most that count as few
  uint32_t weight_flip;  // panels hold the weights' words XOR this
  // For codes as wide as the weights'. Returns what the row's totals must gain.
  uint32_t (*pack_codes)(const std::byte* codes, int64_t words, const CodeTable*, uint32_t* packed, uint32_t* starts);
  // For bf16 values, where the arithmetic is in floats.
  void (*pack_values)(const uint16_t* values, int64_t words, uint32_t* packed);
  void (*multiply)(const PanelProduct&, Prefetcher&);
  // Optional, for weights as given. The first takes few rows.
  void (*multiply_lines)(const PanelProduct&) = nullptr;
  void (*multiply_directly)(const DirectProduct&) = nullptr;
};

// Makes a panel from whole columns of codes; `bytes`, the length of each, is a multiple of panel_columns.
using PackPanel = void(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip, uint32_t* panel,
                       int64_t band_stride, Prefetcher&);

// From a line of words for each column to [word][panel_columns]. Both counts are multiples of a band's width.
using TransposeWords = void(const std::byte* lines, int64_t stride, int64_t columns, int64_t words, uint32_t* result);

// Turns totals into ((total + row_offset + bias) * column_scale) * row_scale, as fp32, in place.
using Rescale = void(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                     const float* column_scales, float row_scale);

}  // namespace qfuse::cpu
