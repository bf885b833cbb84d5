// Reads the weights, in whichever layout they have, one panel at a time. Nothing is kept from one call to the next.
//
// The packed layout is a panel of all k for each set of columns, and after those the same for any MX scales.
#pragma once

#include "cpu/context.h"
#include "problem/matmul.h"

namespace qfuse::cpu {

// The weights of a problem in the packed layout, which only these kernels can read.
Buffer pack_weights(Context& context, const ProductProblem& problem);

class WeightPanels {
 public:
  WeightPanels(const Kernels& kernels, const ProductProblem& problem);

  // Whether memory has long runs along k, and so is best read a few columns at a time.
  [[nodiscard]] bool runs_along_k() const { return is_packed() || weights_.transposed != is_nz(); }
  [[nodiscard]] bool is_packed() const { return weights_.layout == Weights::Layout::packed; }

  // These take at most a panel's columns, and return `panel` unless the weights are packed. Codes that are not packed
  // come a block at a time, and `spare` is as large as a panel.
  const uint32_t* codes(Range columns, Range depths, uint32_t* panel, std::byte* spare, Prefetcher& ahead) const;
  const uint32_t* exponents(Range columns, Range depths, uint32_t* panel) const;

  // In words, for the panels that codes() returns.
  [[nodiscard]] int64_t band_stride() const;

  // Whether each column is one run of memory, and the weights' part of a job for multiply_lines.
  [[nodiscard]] bool is_in_lines() const { return weights_.layout == Weights::Layout::lines && weights_.transposed; }
  void aim(PanelProduct& job, int64_t column, int64_t depth) const;

  // Whether a DirectProduct can take these weights, and the weights' part of one that starts at a column.
  [[nodiscard]] bool can_be_read_directly() const;
  void aim(DirectProduct& job, int64_t column) const;

  [[nodiscard]] Runs runs_of(Range columns, Range depths) const;
  // Any MX scales, at once.
  void fetch_exponents(Range columns, Range depths) const;

  // As codes() does, for weights that are not packed, but with any stride.
  void make_panel(Range columns, Range depths, uint32_t* panel, int64_t band_stride, std::byte* spare,
                  Prefetcher& ahead) const;

  // Offsets in the packed layout.
  [[nodiscard]] int64_t codes_offset(int64_t column, int64_t depth) const;
  [[nodiscard]] int64_t exponents_offset(int64_t column, int64_t depth) const;

 private:
  // A part of the weights in terms of their memory, which is [line][byte].
  struct Window {
    Range lines;
    Range bytes;
  };

  [[nodiscard]] bool is_nz() const { return weights_.layout == Weights::Layout::nz; }
  [[nodiscard]] Window window(Range columns, Range depths) const;
  [[nodiscard]] const std::byte* start_of(const Window& window) const;
  void stage(const Window& window, int64_t lines, int64_t line_bytes, std::byte* codes) const;

  const Kernels& kernels_;
  const ProductProblem& problem_;
  const Weights& weights_;
  int64_t width_;
  PackPanel* pack_;
  uint32_t flip_;
  int64_t stride_;  // between lines, NZ strips, or packed columns
};

}  // namespace qfuse::cpu
