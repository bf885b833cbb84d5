// What the matmul's driver asks of a kernel. blocking.h says in what order it asks.
//
// A kernel is a record: the operands that it takes, its register tile, how it wants each side packed, and its
// functions. The driver knows the sizes of the packed operands but not their inner order, so a kernel for another kind
// of instruction brings its own packers and changes nothing else.
//
//   panel      nr columns of the weights, packed. It is one or more streams.
//   stream     nr / streams of a panel's columns, as one run of memory along k. Memory serves several runs at once
//              faster than one, so the streams of a packed weight lie far apart. Each goes on in the next panel.
//   segment    kc elements along k. The activations are packed a segment at a time, as [segment][row].
//   group      the elements along k that share a scale.
//   totals     the sums so far: int32 where the codes are integers and no scale changes along k, and otherwise fp32.
//
// For one pair of operand types, all the functions of a kernel add in one order, and cutting k at a multiple of 128
// changes no bit. That is why a row's result depends neither on the other rows, nor on the threads, nor on packing.
#pragma once

#include <array>
#include <optional>

#include "core/settings.h"
#include "cpu/codes.h"
#include "cpu/matmul/prefetcher.h"
#include "problem/quantized.h"

namespace qfuse::cpu {

constexpr int64_t kWordBytes = 4;
constexpr int kWordBits = 32;
// The limits for a record, by which the driver sizes its scratch memory.
constexpr int64_t kMaxNr = 64;
constexpr int64_t kMaxKc = 512;
constexpr int64_t kMaxSegmentGroups = kMaxKc / kMxDepth;

// How the scales enter the sum. Except with `none`, each group's sum is multiplied by the product of its row's
// and its column's scale before it joins the total.
enum class Scaling : uint8_t {
  none,    // they are the same for all of k, and are applied to the finished total
  block,   // all of a panel's columns share each scale
  mx,      // each column has its own, in E8M0
  groups,  // the activations are int8 with a float scale for each 32, and each column has its own of any type
};

// ---- The operands of a job. Each starts at the job's first row or column, and at its first element along k.

struct PackedRows {
  const uint32_t* codes;
  const float* scales;       // [row][kMaxSegmentGroups]; with Scaling::mx they are moderate, as mx_scales.h defines it
  const uint32_t* starts;    // the same layout; what pack_codes() left for each group
  int64_t rows_per_segment;  // all three go on in the next segment after this many rows
};

struct PanelCodes {
  const std::byte* start;
  int64_t stride;  // the bytes from one stream to the next; for multiply_in_place(), from one column to the next
  bool past_caches = false;  // a kernel that follows the streams should leave them out of the outer caches
};

// Scales that differ between columns come as [word][nr], a word holding those of as many groups as fit.
struct PanelScales {
  Scaling scaling;
  int64_t group_depth;
  const float* of_blocks;      // [group]
  const uint32_t* of_columns;  // E8M0 for MX weights, and with Scaling::mx all moderate; otherwise fp32 or bf16

  // For Scaling::groups. The scale and the zero point for the job's i-th 32 elements are the ((first + i) >>
  // log_sharing)-th, and so a job may start in the middle of a word.
  const uint32_t* zero_points = nullptr;  // signed, if there are any
  int zero_point_bits = 8;
  bool in_halves = false;  // the scales are bf16
  int log_sharing = 0;
  int64_t first = 0;
};

struct Totals {
  uint32_t* values;
  int64_t stride;
  bool first;  // they count as zero, whatever they hold
};

// totals += activations x panel. The job starts at a multiple of 32 along k, and ends with its segment at the latest.
// Only a job of at most few_rows, for which one segment is too little work, may start with a segment and cover many.
struct PanelJob {
  int64_t rows;
  int64_t depth;
  PackedRows x;
  PanelCodes weights;
  PanelScales scales;
  Totals totals;
  const CodeTable* table;  // the weights'
  uint32_t* spare;         // kMaxKc bytes for each of kMaxNr columns
};

// totals = activations x weights, for all of k, straight from the caller's int8 weights. With so few rows, making
// panels would cost more than multiplying. Integer sums have no order to keep, so a vector may run along k.
struct GemvJob {
  struct Weights {
    const std::byte* start;
    bool along_k;          // [n][k], and else [k][n]
    int64_t line_stride;   // between the indices of the first of those two
    int64_t strip_stride;  // for [k][n], from a column to the one an NZ strip's width further on
  };

  int64_t rows;     // all that were packed
  int64_t depth;    // whole words, unless the weights run along k
  int64_t columns;  // a multiple of kMaxNr
  const uint32_t* x;
  Weights weights;
  Totals totals;
};

// ---- The record.

// A weight is packed before its activations are known, so all kernels that take it must agree on this.
struct PanelLayout {
  int64_t nr;       // a power of two
  int64_t kr;       // the bytes of one column that lie together
  int64_t streams;  // a power of two
  int64_t padding;  // each column is padded with zero codes to a multiple of this many bytes, at most 64
  uint32_t flip;    // a panel holds each word of codes XOR this

  [[nodiscard]] constexpr int64_t stream_columns() const { return nr / streams; }
  friend constexpr bool operator==(PanelLayout, PanelLayout) = default;
};

// Makes a panel from nr whole columns of `bytes` bytes each, padding included. `stride` lies between the source's
// lines. It fetches about once for every two cache lines that it reads.
using PackPanel = void(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t flip, std::byte* panel,
                       int64_t stream_stride, Prefetcher&);

struct PanelPackers {
  PackPanel* from_kn;
  PackPanel* from_nk;
  // Optional, for scales: from a line of words for each of nr columns to [word][nr]. `words` is a multiple of nr / 4.
  void (*transpose_words)(const std::byte* lines, int64_t stride, int64_t words, uint32_t* result) = nullptr;
  // Optional, for 8-bit [k][n] weights in NZ format. Its `stride` lies between the strips.
  PackPanel* from_strips = nullptr;
};

// Turns some depths of a panel of 8-bit codes into those of a panel of 16-bit floats, as WeightCodes describes.
struct DecodeJob {
  PanelCodes codes;
  DataType type;  // the codes'
  const CodeTable* table;
  Range depths;         // from the start of both panels; they begin at a multiple of 32
  const float* scales;  // for each of nr columns
  const float* offsets;
  std::byte* panel;
  int64_t stream_stride;
};

struct PanelDecoder {
  PanelPackers packers{};  // for the codes
  void (*decode)(const DecodeJob&) = nullptr;
};

// Both packers take one row of one segment, padded with zeros to a multiple of `padding` elements.
struct RowPackers {
  int64_t words;        // what a row takes in each segment
  int64_t interleaved;  // so many rows are packed together, and a job starts at a multiple of them
  int64_t padding;
  int code_bits;  // of the codes that pack_codes() takes; all others go to pack_values() as bf16
  bool has_starts;
  // In words from the start of a segment, for a depth within it.
  int64_t (*offset)(int64_t row, int64_t depth);
  // Returns what the row's integer totals must gain.
  uint32_t (*pack_codes)(const std::byte* codes, int64_t depth, const CodeTable&, uint32_t* packed, uint32_t* starts);
  void (*pack_values)(const uint16_t* values, int64_t depth, uint32_t* packed) = nullptr;
};

// Turns totals into ((total + row_offset + bias) * column_scale) * row_scale, as fp32, in place.
using Rescale = void(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                     const float* column_scales, float row_scale);

struct KernelOrigin {
  Isa isa;
  std::optional<Extension> extension;
};

struct MatmulKernel {
  // It takes any combination of these.
  TypeSet x_types;
  TypeSet weight_types;
  EnumSet<Scaling> scalings;

  PanelLayout panel;
  PanelPackers panel_packers;
  RowPackers row_packers;

  // Hints for the blocking.
  int64_t mr;                  // the register tile's rows; a job may have any number
  int64_t kc;                  // a multiple of 128
  int64_t few_rows;            // up to this many, the kernel decodes each weight once, in registers
  int64_t gemv_rows;           // the most that gemv() takes; 0 without it
  int64_t long_gemv_rows = 0;  // the same for [n][k] weights whose k is long enough to repay adding up lanes

  void (*multiply)(const PanelJob&, Prefetcher&);
  Rescale* rescale;
  // Optional, for weights that are not packed. The first takes few rows, and [n][k] weights without ragged edges.
  void (*multiply_in_place)(const PanelJob&) = nullptr;
  void (*gemv)(const GemvJob&) = nullptr;
  PanelDecoder decoder{};  // every kernel for 16-bit weights has one
  // Optional. It takes the jobs of more than few_rows, for instructions that multiply small matrices.
  void (*multiply_many)(const PanelJob&, Prefetcher&) = nullptr;
  // Optional. A thread calls them before and after such jobs, for instructions that must be set up.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
  KernelOrigin origin{};  // MatmulKernels::add() fills it in

  void run(const PanelJob& job, Prefetcher& ahead) const {
    (job.rows > few_rows && multiply_many != nullptr ? multiply_many : multiply)(job, ahead);
  }
};

// The kernels of one CPU. A later one overrides those before it, wherever both take the operands.
class MatmulKernels {
 public:
  // For those that are added next.
  void set_origin(KernelOrigin origin) { origin_ = origin; }
  void add(const MatmulKernel& kernel);

  // All throw if no kernel takes these. The last gives any that takes the weights, for its panels.
  [[nodiscard]] const MatmulKernel& find(DataType x, DataType weight, Scaling scaling) const;
  [[nodiscard]] const MatmulKernel& find(DataType x, const ScaleFormat& x_scales, DataType weight,
                                         const ScaleFormat& weight_scales) const;
  [[nodiscard]] const MatmulKernel& find(DataType weight) const;

 private:
  [[nodiscard]] const MatmulKernel& last_for(TypeSet x, DataType weight, EnumSet<Scaling> scalings) const;

  std::array<MatmulKernel, 48> kernels_{};
  int count_ = 0;
  KernelOrigin origin_{};
};

Scaling scaling_of(DataType x, const ScaleFormat& x_scales, const ScaleFormat& weight_scales);

}  // namespace qfuse::cpu
