// Reads the weights, in whichever layout they have, one panel at a time. Nothing is kept from one call to the next.
#pragma once

#include "cpu/kernels.h"
#include "problem/matmul.h"

namespace qfuse::cpu {

class WeightPanels {
 public:
  WeightPanels(const Kernels& kernels, const ProductProblem& problem) : kernels_(kernels), problem_(problem) {}

  // Whether memory has long runs along k, and so is best read a few columns at a time.
  [[nodiscard]] bool runs_along_k() const { return problem_.weights.transposed != problem_.weights.nz; }

  // At most a panel's columns and a block's depths; what is missing becomes zero. `spare` is as large as the panel.
  void pack(Range columns, Range depths, uint32_t* panel, std::byte* spare, Prefetcher& ahead) const;

  [[nodiscard]] Prefetcher prefetcher(Range columns, Range depths) const;

 private:
  // A part of the weights in terms of their memory, which is [line][element].
  struct Window {
    Range lines;
    Range elements;
    int64_t line_count;
    int64_t line_length;
  };

  [[nodiscard]] Window window(Range columns, Range depths) const;
  [[nodiscard]] const std::byte* start_of(const Window& window) const;
  void stage(const Window& window, int64_t lines, int64_t line_length, std::byte* codes) const;

  const Kernels& kernels_;
  const ProductProblem& problem_;
};

}  // namespace qfuse::cpu
