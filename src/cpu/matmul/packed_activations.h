// A band of the activations' rows as the tiles want them, with their scales, in the context's shared scratch memory.
#pragma once

#include <atomic>

#include "cpu/context.h"
#include "problem/matmul.h"

namespace qfuse::cpu {

class PackedActivations {
 public:
  PackedActivations(Context& context, const ProductProblem& problem, const ProductKernels& kernels);

  // The tallest band that fits the memory set aside for one.
  [[nodiscard]] int64_t most_rows() const;
  // Does nothing if these rows are packed already.
  void pack(Range rows);
  [[nodiscard]] Range rows() const { return rows_; }

  // Points a job at the rows from `row` on, and at `depth`, a multiple of kBlockSide, in its block.
  void aim(PanelProduct& job, int64_t row, int64_t depth) const;
  [[nodiscard]] bool scales_are_moderate() const { return moderate_; }
  [[nodiscard]] uint32_t row_offset(int64_t row) const { return row_offsets_[index_of(0, row)]; }

 private:
  [[nodiscard]] int64_t index_of(int64_t block, int64_t row) const { return block * rows_.size() + row - rows_.begin; }
  [[nodiscard]] int64_t words_per_row() const {
    return blocks_ * (kBlockSteps + groups_per_block_ + starts_per_block_) + 1;
  }

  uint32_t pack_block(int64_t row, int64_t block);
  void read_scales(int64_t row, Range depths, const std::byte* elements, float* scales);

  Context& context_;
  const ProductProblem& problem_;
  const ProductKernels& kernels_;
  int64_t blocks_;
  int64_t groups_per_block_;
  int64_t starts_per_block_;

  Range rows_;
  uint32_t* operands_ = nullptr;
  uint32_t* starts_ = nullptr;
  float* scales_ = nullptr;
  uint32_t* row_offsets_ = nullptr;
  std::atomic<bool> moderate_ = true;
};

}  // namespace qfuse::cpu
