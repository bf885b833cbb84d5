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

  // Each of these leads on to the rows that follow, within the same block along k.
  [[nodiscard]] const uint32_t* operands(int64_t block, int64_t row) const {
    return operands_ + index_of(block, row) * kBlockSteps;
  }
  [[nodiscard]] const float* scales(int64_t block, int64_t row) const {
    return scales_ + index_of(block, row) * groups_per_block_;
  }

  [[nodiscard]] int64_t groups_per_block() const { return groups_per_block_; }
  [[nodiscard]] bool scales_are_moderate() const { return moderate_; }
  [[nodiscard]] uint32_t row_offset(int64_t row) const { return row_offsets_[index_of(0, row)]; }

 private:
  [[nodiscard]] int64_t index_of(int64_t block, int64_t row) const { return block * rows_.size() + row - rows_.begin; }
  [[nodiscard]] int64_t words_per_row() const { return blocks_ * (kBlockSteps + groups_per_block_) + 1; }
  void pack_row(int64_t row);

  Context& context_;
  const ProductProblem& problem_;
  const ProductKernels& kernels_;
  int64_t blocks_;
  int64_t groups_per_block_;

  Range rows_;
  uint32_t* operands_ = nullptr;
  float* scales_ = nullptr;
  uint32_t* row_offsets_ = nullptr;
  std::atomic<bool> moderate_ = true;
};

}  // namespace qfuse::cpu
