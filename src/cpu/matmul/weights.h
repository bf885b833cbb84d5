// Gives a kernel the weights a panel at a time, in whichever layout they have. Nothing is kept between calls.
//
// In a packed weight, each stream runs through all the panels in turn: first stream 0 of every panel, then stream 1.
// A product of few rows then reads a few unbroken runs of memory, which is a tenth faster than starting new ones for
// each panel. After the codes come any scales that differ between columns, panel by panel, and then any zero points.
#pragma once

#include <span>

#include "cpu/context.h"
#include "cpu/matmul/blocking.h"
#include "cpu/matmul/column_words.h"
#include "problem/matmul.h"

namespace qfuse::cpu {

WeightOrder order_of(const ProductProblem& problem);

// The weights of a problem in the packed layout, which only this context's kernels can read.
Buffer pack_weights(Context& context, const ProductProblem& problem);
// The values of some of the n rows of such weights.
void unpack_rows(Context& context, const ProductProblem& problem, bool rotated, std::span<const int64_t> rows,
                 const Matrix& result);

// Where a thread makes the panels that the weights do not hold ready.
struct PanelScratch {
  ScratchArray<std::byte, kMaxKc * kMaxNr> codes;
  ScratchArray<std::byte, kMaxKc * kMaxNr> spare;
  ScratchArray<uint32_t, kMaxKw / kMxDepth / kWordBytes * kMaxNr> scales;
  ScratchArray<uint32_t, kMaxSegmentGroups / kWordBytes * kMaxNr> zero_points;
  ScratchArray<float, kMaxKw / kBlockSide> block_scales;
};

// In all of these, `columns` are at most nr and start at a multiple of it, and `depths` start at a multiple of 128.
class WeightPanels {
 public:
  WeightPanels(const Kernels& kernels, const MatmulKernel& kernel, const ProductProblem& problem);

  [[nodiscard]] WeightOrder order() const { return order_; }

  // Unless the weights are packed, this takes at most kMaxKc bytes of each column.
  PanelCodes codes(Range columns, Range depths, PanelScratch& scratch, Prefetcher& ahead) const;
  // For at most kMaxKw depths; with Scaling::groups, as many as codes() takes.
  PanelScales scales(Scaling scaling, Range columns, Range depths, PanelScratch& scratch) const;
  // For the MX scales of unpacked weights, as scales() gave them: replaces those that scale nothing, and tells whether
  // all are moderate then.
  bool moderate(Range columns, Range depths, uint32_t* exponents) const;

  // For multiply_in_place().
  [[nodiscard]] PanelCodes in_place(int64_t column, int64_t depth) const;

  [[nodiscard]] bool suit_gemv() const;
  [[nodiscard]] GemvJob::Weights for_gemv(int64_t column) const;

  // The memory of the codes. Unless the weights are packed, it takes any number of panels.
  [[nodiscard]] Runs runs_of(Range columns, Range depths) const;
  // Prefetches the MX scales of any number of panels at once.
  void fetch_scales(Range columns, Range depths) const;

  // The values of one column of packed weights, for depths within one aligned 32.
  void unpack(int64_t column, Range depths, float* values) const;

 private:
  friend Buffer pack_weights(Context& context, const ProductProblem& problem);

  // A part of unpacked weights in terms of their memory, which is [line][byte].
  struct Patch {
    Range lines;
    Range bytes;
  };

  [[nodiscard]] bool is_packed() const { return order_ == WeightOrder::packed; }
  [[nodiscard]] bool is_nz() const { return weights_.layout == Weights::Layout::nz; }
  // 4-bit weights as [k][n], where a byte holds codes of two columns.
  [[nodiscard]] bool pairs_columns() const { return bits_of(stored_) == 4 && !weights_.transposed; }

  // Those of int4 fit four bits, which pays where there are many of them.
  [[nodiscard]] int packed_zero_point_bits() const {
    return weights_.type == DataType::int4 && groups_.format.depth == kMxDepth ? 4 : 8;
  }

  // Offsets in the packed layout.
  [[nodiscard]] int64_t codes_offset(int64_t column, int64_t depth) const;
  [[nodiscard]] int64_t scales_offset(int64_t column, int64_t depth) const;
  [[nodiscard]] int64_t zero_points_offset(int64_t column, int64_t depth) const;

  [[nodiscard]] Patch patch_of(Range columns, Range depths) const;
  [[nodiscard]] const std::byte* start_of(const Patch& patch) const;
  void make_panel(Range columns, Range depths, std::byte* panel, int64_t stream_stride, std::byte* spare,
                  Prefetcher& ahead) const;
  void decode_panel(Range columns, Range depths, PanelScratch& scratch, Prefetcher& ahead) const;
  void gather_nibbles(Range columns, Range depths, int64_t line_bytes, std::byte* lines) const;
  void copy_padded(const Patch& patch, int64_t lines, int64_t line_bytes, std::byte* copy) const;
  void make_scales(Range columns, Range depths, uint32_t* words) const;
  void make_zero_points(Range columns, Range depths, uint32_t* words) const;
  [[nodiscard]] const uint32_t* packed_words(int64_t offset) const {
    return reinterpret_cast<const uint32_t*>(weights_.data + offset);
  }

  const Kernels& kernels_;
  const MatmulKernel& kernel_;
  const PanelLayout& layout_ = kernel_.panel;
  const ProductProblem& problem_;
  const Weights& weights_;
  const GroupScales& groups_ = problem_.weight_groups;
  DataType stored_;  // the weights' type, or that of their codes
  WeightOrder order_;
  int64_t line_stride_;  // of unpacked weights, in bytes; in NZ format, between strips
  int64_t packed_column_bytes_;
  int64_t packed_stream_stride_;
};

}  // namespace qfuse::cpu
