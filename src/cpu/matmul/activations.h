// The rows of one pass, packed for a kernel, with their scales. They lie in the context's shared scratch memory.
#pragma once

#include <atomic>

#include "cpu/context.h"
#include "problem/matmul.h"

namespace qfuse::cpu {

// The row of the activations that a row of the product is made from.
using RowOrder = FunctionRef<int64_t(int64_t row)>;

class PackedActivations {
 public:
  // Without an order, the rows keep theirs.
  PackedActivations(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                    const RowOrder* order = nullptr);

  [[nodiscard]] int64_t source_of(int64_t row) const { return order_ == nullptr ? row : (*order_)(row); }

  // The most that fit the memory set aside for a pass.
  [[nodiscard]] int64_t most_rows() const;
  [[nodiscard]] int64_t bytes_for(int64_t rows) const;
  // Does nothing if these rows are packed already.
  void pack(Range rows);
  [[nodiscard]] Range rows() const { return rows_; }

  // The packed rows from `row` on, and from `depth` on along k.
  [[nodiscard]] PackedRows at(int64_t row, int64_t depth) const;
  [[nodiscard]] bool scales_are_moderate() const { return moderate_; }
  // What the row's integer totals must gain.
  [[nodiscard]] uint32_t row_offset(int64_t row) const { return row_offsets_[row - rows_.begin]; }

 private:
  [[nodiscard]] int64_t bytes_per_row() const;
  [[nodiscard]] uint32_t* codes_at(int64_t segment, int64_t row, int64_t depth) const;
  // In scales_ and starts_.
  [[nodiscard]] int64_t first_group(int64_t segment, int64_t row) const {
    return (segment * padded_rows_ + row - rows_.begin) * kMaxSegmentGroups;
  }

  uint32_t pack_segment(int64_t row, int64_t source, int64_t segment);
  void read_scales(int64_t row, Range depths, const std::byte* elements, float* scales);

  Context& context_;
  const ProductProblem& problem_;
  const RowOrder* order_;
  const RowPackers& packers_;
  int64_t kc_;
  int64_t segments_;
  int64_t group_depth_;  // 0 without groups

  Range rows_;
  int64_t padded_rows_ = 0;
  uint32_t* codes_ = nullptr;
  float* scales_ = nullptr;     // null without groups
  uint32_t* starts_ = nullptr;  // null unless the kernel has them
  uint32_t* row_offsets_ = nullptr;
  std::atomic<bool> moderate_ = true;
};

}  // namespace qfuse::cpu
