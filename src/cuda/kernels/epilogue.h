// From a product's totals to a rank's partial result, and from a finished sum to the output.
#pragma once

#include "cuda/kernels/product.h"
#include "problem/epilogue.h"

namespace qfuse::cuda {

// A rank's partial result for a chunk: a product's totals and what applies to them, or a tensor as it is.
struct Partial {
  Matrix totals;           // int32, or a layer float
  Chunk held;              // the part of the result that `totals` holds
  Matrix bias{};           // optional; of the totals' type
  Matrix column_scales{};  // optional; a layer float
  Matrix row_scales{};     // optional
  Matrix addend{};         // optional

  // The product and its addend, each step rounded to a layer float.
  [[nodiscard]] QFUSE_DEVICE Floats result(DataType type, Place at) const {
    const Floats p = rounded_to(type, values(at));
    return addend ? rounded_to(type, p + load(addend, at)) : p;
  }

  [[nodiscard]] QFUSE_DEVICE Floats values(Place at) const {
    Floats p = totals.type() == DataType::int32 ? biased_integers(at) : biased_floats(at);
    if (column_scales) p = p * load_columns(column_scales, at);
    return row_scales ? p * splat(read_scale(row_scales, at.row, 0)) : p;
  }

  [[nodiscard]] QFUSE_DEVICE Floats biased_integers(Place at) const {
    const Bits sums = load_bits<32>(totals, inside_of(held, at));
    const Bits terms = bias ? load_bits<32>(bias, Place{0, at.column, at.count}) : Bits{};
    return vector_of([&](int i) { return static_cast<float>(static_cast<int32_t>(sums[i] + terms[i])); });
  }

  [[nodiscard]] QFUSE_DEVICE Floats biased_floats(Place at) const {
    const Floats sums = load(totals, inside_of(held, at));
    return bias ? sums + load_columns(bias, at) : sums;
  }
};

// Every path to an output ends here. The sum need not have been rounded yet.
QFUSE_DEVICE void finish(const Epilogue& epilogue, Floats sum, Place at) {
  if (epilogue.has_terms()) sum = rounded_to(epilogue.output.type(), sum);
  if (epilogue.bias) sum = sum + load_columns(epilogue.bias, at);
  if (epilogue.residual) sum = sum + load(epilogue.residual, at);
  store(epilogue.output, at, sum);
}

// For a partial result that is the whole sum, as there is no exchange.
struct EpilogueJob {
  Partial partial;
  Epilogue epilogue;
  Chunk chunk;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_vector(chunk, block, [&](Place at) { finish(epilogue, partial.result(epilogue.output.type(), at), at); });
  }
};

}  // namespace qfuse::cuda
