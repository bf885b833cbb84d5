// How a product is put to cuBLASLt, or to the kernel for a few rows: in which types, with what padding, and where the
// scales come in.
//
// cuBLASLt's int8 and FP8 paths want both sides contiguous along k. One set of rules that suits every type is kept
// here: rows start at multiples of kLineAlignment bytes, the depth is a multiple of kDepthStep, and the weights' row
// count is a multiple of kRowStep, as is the activations' with block scales.
#pragma once

#include "cuda/context.h"
#include "problem/matmul.h"

namespace qfuse::cuda {

constexpr int kHopper = 90;

constexpr int64_t kLineAlignment = 16;
constexpr int64_t kDepthStep = 16;
// The manual asks for 4, but NVIDIA's Transformer Engine has found that block scales need 8.
constexpr int64_t kRowStep = 8;
constexpr int64_t kBlockScalesStep = 4;
// Before CUDA 13.1, cuBLASLt may refuse int8 activations of over 65,536 rows.
constexpr int64_t kMostRows = 32768;

// Up to so many rows go to our own kernel, which reads the weights once for each 8. There are more where cuBLASLt would
// need the weights decoded first.
constexpr int64_t kFewRows = 8;
constexpr int64_t kFewRowsIfDecoded = 32;

enum class Scaling : uint8_t {
  none,          // the epilogue applies any
  rows_in_gemm,  // Hopper's FP8 product with a scale for each row of either side
  in_gemm,       // Hopper's FP8 block scaling
  by_blocks,     // a product for each block along k, which is then scaled and added
  folded,        // MX scales are powers of two, so they go into the bf16 values exactly
};

// One side of a product, with the rows and columns that may be read. Beyond its own they hold zeros.
struct Side {
  int64_t readable_rows;
  int64_t readable_depth;
  DataType gemm_type;
  int64_t row_step;
  int64_t misalignment;  // of the codes and the group scales

  // The rows of `codes` as they lie, if the product can take them so.
  [[nodiscard]] std::optional<Lines> in_place(const Matrix& codes, Range rows, int64_t depth) const;
};

// It keeps no address, but which operands need a copy depends on how theirs are aligned.
struct ProductPlan {
  // The product may be rounded to `needed`, a layer float.
  ProductPlan(const ProductProblem& problem, int capability, DataType needed = DataType::float32);

  [[nodiscard]] bool is_aligned_as(const ProductProblem& problem) const;
  // Makes room for all that Product::compute() uses for this chunk.
  void add_scratch(const ProductProblem& problem, const Chunk& chunk, ScratchLayout& layout) const;

  bool few_rows = false;
  Scaling scaling = Scaling::none;
  DataType totals_type;
  bool copies_column_scales;  // they are read for every row, so they should suit wide loads
  int64_t depth;
  Side activations;
  Side weights;
};

// Of a packed weight, and of any copy. It suits cuBLASLt, and is whole pieces for the kernel for a few rows.
constexpr int64_t padded_depth(const ProductProblem& problem) {
  return round_up(problem.k, std::max(kDepthStep, piece_elements(problem.weights.type)));
}

// How many of the driver's `most_pieces` a chunk may have, so that none has over kMostRows rows.
constexpr int64_t most_chunk_pieces(int64_t columns, int64_t most_pieces) {
  return std::min(most_pieces, kMostRows * ceil_div(columns, kPieceColumns));
}

// These throw for what only the CPU can do.
void expect_kernels_for(const QuantizedMatrix& quantized);
void expect_kernels_for(const ProductProblem& problem);

// As n rows of k, in any layout.
Matrix weight_codes(const ProductProblem& problem);

// The elements of a matrix in NZ format, in their plain order.
View nz_view(const std::byte* data, DataType type, formats::Nz nz);

inline Matrix dense_matrix(std::byte* data, DataType type, int64_t rows, int64_t columns) {
  return {View(data, type, {rows, columns}), 1};
}

}  // namespace qfuse::cuda
