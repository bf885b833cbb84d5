// From a product's totals to a rank's partial result, and from a finished sum to the output.
#pragma once

#include "cuda/kernels/product.h"
#include "problem/epilogue.h"

namespace qfuse::cuda {

// A rank's partial result for a chunk: a product's totals and what applies to them, or a tensor as it is.
struct Partial {
  Matrix totals;           // int32, or a layer float
  Chunk held;              // the part of the result that `totals` holds
  Matrix bias{};           // optional; int32 if the totals are, and else fp32
  Matrix column_scales{};  // optional; a layer float
  Matrix row_scales{};     // optional
  Matrix addend{};         // optional

  // The product, and any addend after the product has been rounded to a layer float. The caller rounds the result.
  [[nodiscard]] QFUSE_DEVICE Floats result(DataType type, Place at) const {
    return result(type, sums_at(at), scales_of_columns(at), at);
  }

  template <typename At>
  [[nodiscard]] QFUSE_DEVICE Floats result(DataType type, const Bits& sums, const Floats& of_columns, At at) const {
    const float of_row = scale_of_row(at);
    const Floats p = biased(sums, at) * of_columns * splat(of_row);
    return addend ? rounded_to(type, p) + load(addend, at) : p;
  }

  // As int32 or fp32.
  template <typename At>
  [[nodiscard]] QFUSE_DEVICE Bits sums_at(At at) const {
    if (totals.type() == DataType::int32 || totals.type() == DataType::float32)
      return load_bits<32>(totals, inside_of(held, at));
    return encoded<Single>(decode_halves(totals.type(), load_bits<16>(totals, inside_of(held, at))));
  }

  template <typename At>
  [[nodiscard]] QFUSE_DEVICE Floats scales_of_columns(At at) const {
    return column_scales ? load_columns(column_scales, at) : splat(1);
  }

  [[nodiscard]] QFUSE_DEVICE float scale_of_row(Place at) const {
    return row_scales ? read_scale(row_scales, at.row, 0) : 1;
  }
  [[nodiscard]] QFUSE_DEVICE float scale_of_row(AlignedPlace at) const {
    return row_scales ? *reinterpret_cast<const float*>(row_scales.pitched_at<32>(at.row, 0)) : 1;
  }

  template <typename At>
  [[nodiscard]] QFUSE_DEVICE Floats biased(Bits sums, At at) const {
    const bool integer = totals.type() == DataType::int32;
    if (bias) {
      at.row = 0;
      const Bits terms = load_bits<32>(bias, at);
      sums = integer ? vector_of([&](int i) { return sums[i] + terms[i]; })
                     : encoded<Single>(decoded<Single>(sums) + decoded<Single>(terms));
    }
    return integer ? vector_of([&](int i) { return static_cast<float>(static_cast<int32_t>(sums[i])); })
                   : decoded<Single>(sums);
  }
};

// Every path to an output ends here. The sum need not have been rounded yet.
template <typename At>
QFUSE_DEVICE void finish(const Epilogue& epilogue, Floats sum, At at) {
  if (epilogue.has_terms()) {
    sum = rounded_to(epilogue.output.type(), sum);
    if (epilogue.bias) sum = sum + load_columns(epilogue.bias, at);
    if (epilogue.residual) sum = sum + load(epilogue.residual, at);
  }
  store(epilogue.output, at, sum);
}

// Whether every vector of the chunk is an AlignedPlace.
inline bool is_aligned(const Partial& partial, const Epilogue& epilogue, const Chunk& chunk) {
  return chunk.columns.size() % kLanes == 0 && has_whole_elements(partial.row_scales, DataType::float32) &&
         are_aligned(partial.totals, partial.bias, partial.column_scales, partial.addend, epilogue.bias,
                     epilogue.residual, epilogue.output);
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

// The same where is_aligned() holds. A warp takes a tile, and each of its threads goes down one vector's columns with
// their scales in registers.
struct AlignedEpilogueJob : EpilogueJob {
  static constexpr int kWarps = kBlockThreads / kWarpThreads;

  // Tiles are tall only where enough of them remain to fill a GPU.
  static uint32_t rows_of_tile(const Chunk& whole) { return std::clamp<int64_t>(vectors_in(whole) / 65536, 1, 16); }

  explicit AlignedEpilogueJob(const EpilogueJob& job)
      : EpilogueJob(job),
        tile_rows(rows_of_tile(chunk)),
        tiles_across(ceil_div(vectors_per_row(chunk), kWarpThreads)) {}

  uint32_t tile_rows;
  uint32_t tiles_across;

  [[nodiscard]] constexpr int64_t blocks() const {
    return ceil_div(ceil_div(chunk.rows.size(), tile_rows) * tiles_across, kWarps);
  }

  QFUSE_DEVICE void run(int64_t block) const {
    const uint32_t tile = static_cast<uint32_t>(block) * kWarps + thread_index() / kWarpThreads;
    const uint32_t vector = tile % tiles_across * kWarpThreads + thread_index() % kWarpThreads;
    const Range rows = chunk.rows.slice(tile / tiles_across, tile_rows);
    AlignedPlace at{{rows.begin, chunk.columns.begin + vector * kLanes, kLanes}};
    if (at.column >= chunk.columns.end) return;
    const Floats of_columns = partial.scales_of_columns(at);
    QFUSE_ROLLED
    for (; at.row < rows.end; ++at.row)
      finish(epilogue, partial.result(epilogue.output.type(), partial.sums_at(at), of_columns, at), at);
  }
};

}  // namespace qfuse::cuda
