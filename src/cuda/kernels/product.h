// What comes before and after cuBLASLt in a product.
#pragma once

#include "cuda/kernels/numbers.h"
#include "problem/quantized.h"

namespace qfuse::cuda {

// One side of a product, whose columns run along k.
struct Operand {
  Matrix codes;  // or bf16 values
  GroupScales groups;

  [[nodiscard]] QFUSE_DEVICE Floats unscaled(Place at) const {
    if (codes.type() == DataType::bfloat16) return decoded<Brain>(load_bits<16>(codes, at));
    return decode_codes(codes.type(), load_codes(codes, at));
  }
};

struct Operands {
  Operand activations;
  Operand weights;
  int64_t k;
};

// Copies some rows of an operand and pads them with zeros, as they are or decoded to bf16.
struct OperandJob {
  Operand source;
  Chunk area;
  Matrix copy;
  Chunk padded;  // all of the copy
  // Where this is given, MX scales are multiplied in. It has a zeroed byte for each row, which is set if that gives a
  // value so far from 1 that it, or its product with another, may leave the normal range.
  uint8_t* extreme_rows = nullptr;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(padded)); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_item(vectors_in(padded), block, [&](int64_t index) {
      // Neighbouring threads read neighbouring bytes, whichever way those run.
      const int64_t rows = padded.rows.size();
      copy_vector(source.codes.dense_rows() ? vector_at(padded, index)
                                            : vector_in_row(index % rows, padded.columns, index / rows));
    });
  }

  QFUSE_DEVICE void copy_vector(Place to) const {
    const bool inside = to.row < area.rows.size() && to.column < area.columns.end;
    Place from = vector_in_row(area.rows.begin + to.row, area.columns, to.column / kLanes);
    if (!inside) from.count = 0;
    if (copy.type() != DataType::bfloat16) return store_codes(copy, to, load_codes(source.codes, from));
    Floats values = source.unscaled(from);
    if (extreme_rows != nullptr && inside) values = within(from, scaled(values, from));
    store_bits<16>(copy, to, encoded<Brain>(values));
  }

  [[nodiscard]] QFUSE_DEVICE Floats scaled(const Floats& codes, Place at) const {
    const Floats values = codes * splat(scale_of(source.groups, at.row, at.column));
    each_lane([&](int i) {
      const float size = formats::float_of_bits(formats::magnitude_bits(values[i]));
      if (codes[i] != 0 && (size < 0x1p-56F || size > 0x1p56F)) extreme_rows[at.row - area.rows.begin] = 1;
    });
    return values;
  }
};

// Scales as fp32, at any strides. Those of rows or groups past the ends are 0, and without a source the rest are 1.
struct ScalesJob {
  GroupScales source;
  Range rows;  // of the codes
  int64_t rows_per_scale;
  int64_t groups;
  Matrix copy;
  int64_t copy_rows;
  int64_t copy_columns;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(copy_rows * copy_columns); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_item(copy_rows * copy_columns, block, [&](int64_t index) {
      const int64_t group = index % copy_columns;
      const int64_t row = rows.begin + index / copy_columns * rows_per_scale;
      const bool inside = row < rows.end && group < groups;
      const float scale = !inside ? 0 : source ? read_scale(source.values, source.block_of(row), group) : 1;
      write_element(copy, index / copy_columns, group, formats::bits_of_float(scale));
    });
  }
};

// In a matrix that holds only this chunk.
template <typename At>
constexpr At inside_of(const Chunk& chunk, At at) {
  at.row -= chunk.rows.begin;
  at.column -= chunk.columns.begin;
  return at;
}

// Adds the scaled sums of one block along k to the totals.
struct AddBlockJob {
  GroupScales activation_groups;
  GroupScales weight_groups;
  Chunk chunk;
  int64_t first_k;
  Matrix sums;
  Matrix totals;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_vector(chunk, block, [&](Place at) {
      const Place local = inside_of(chunk, at);
      const float scale = scale_of(activation_groups, at.row, first_k) * scale_of(weight_groups, at.column, first_k);
      const Floats term = load(sums, local) * splat(scale);
      store(totals, local, first_k == 0 ? term : load(totals, local) + term);
    });
  }
};

// One total of an MX product, slowly. A float times two powers of two is exact in a double, so each group's term is
// right wherever fp32 can hold it.
QFUSE_DEVICE_RARELY float exact_mx_total(const Operands& operands, int64_t row, int64_t column) {
  const auto& [activations, weights, k] = operands;
  float result = 0;
  for (int64_t index = 0; index * kMxDepth < k; ++index) {
    const Range group = Range{0, k}.slice(index, kMxDepth);
    float sum = 0;
    QFUSE_ROLLED
    for (int64_t vector = 0; vector * kLanes < group.size(); ++vector) {
      const Floats products = activations.unscaled(vector_in_row(row, group, vector)) *
                              weights.unscaled(vector_in_row(column, group, vector));
      each_lane([&](int i) { sum += products[i]; });
    }
    result += static_cast<float>(static_cast<double>(sum) * scale_of(activations.groups, row, group.begin) *
                                 scale_of(weights.groups, column, group.begin));
  }
  return result;
}

// Computes anew the totals that an extreme row of either side feeds.
struct ExtremeScalesJob {
  Operands operands;
  Chunk chunk;
  const uint8_t* extreme_rows;
  const uint8_t* extreme_columns;
  Matrix totals;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_vector(chunk, block, [&](Place at) {
      const Place local = inside_of(chunk, at);
      for (int lane = 0; lane < at.count; ++lane) {
        if (extreme_rows[local.row] == 0 && extreme_columns[local.column + lane] == 0) continue;
        write_element(totals, local.row, local.column + lane,
                      formats::bits_of_float(exact_mx_total(operands, at.row, at.column + lane)));
      }
    });
  }
};

}  // namespace qfuse::cuda
