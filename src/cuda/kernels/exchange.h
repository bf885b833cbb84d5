// The product's epilogue and the arithmetic of the exchanges. docs/matmul_all_reduce.md has both.
#pragma once

#include "cuda/kernels/product.h"
#include "cuda/kernels/quantize.h"

namespace qfuse::cuda {

// What a rank brings to the exchange of a chunk: a product's totals, or a tensor as it is.
struct Partial {
  Matrix totals;           // int32, or a layer float
  Chunk held;              // the part of the result that `totals` holds
  Matrix bias{};           // optional; of the totals' type
  Matrix column_scales{};  // optional; a layer float
  Matrix row_scales{};     // optional

  [[nodiscard]] QFUSE_HOST_DEVICE Floats values(Place at) const {
    Floats p = totals.type() == DataType::int32 ? biased_integers(at) : biased_floats(at);
    if (column_scales) p = p * load_columns(column_scales, at);
    return row_scales ? p * splat(read_scale(row_scales, at.row, 0)) : p;
  }

  [[nodiscard]] QFUSE_HOST_DEVICE Floats biased_integers(Place at) const {
    const Bits sums = load_bits<32>(totals, inside_of(held, at));
    const Bits terms = bias ? load_bits<32>(bias, Place{0, at.column, at.count}) : Bits{};
    return vector_of([&](int i) { return static_cast<float>(static_cast<int32_t>(sums[i] + terms[i])); });
  }

  [[nodiscard]] QFUSE_HOST_DEVICE Floats biased_floats(Place at) const {
    const Floats sums = load(totals, inside_of(held, at));
    return bias ? sums + load_columns(bias, at) : sums;
  }
};

// A piece on the wire is its elements, and in FP8 then a scale. It starts where a wide access can.
struct Codec {
  static constexpr int kPieceThreads = kPieceColumns / kLanes;

  ExchangeProblem problem;

  [[nodiscard]] constexpr DataType output_type() const { return problem.output.type(); }
  [[nodiscard]] constexpr bool plain() const { return problem.kind == ExchangeKind::plain; }
  [[nodiscard]] constexpr bool int8() const { return problem.kind == ExchangeKind::int8; }
  [[nodiscard]] constexpr bool fp8() const { return !plain() && !int8(); }
  [[nodiscard]] constexpr DataType fp8_type() const {
    return problem.kind == ExchangeKind::e4m3 ? DataType::e4m3 : DataType::e5m2;
  }
  [[nodiscard]] constexpr int64_t piece_bytes() const { return round_up(problem.piece_bytes(), kLanes); }

  // These three give what goes on the wire first, what goes on it after the sum, and the output.
  [[nodiscard]] QFUSE_HOST_DEVICE Floats contribution(const Partial& partial, Place at) const {
    const DataType steps = fp8() ? DataType::float32 : output_type();
    Floats y = rounded_to(steps, partial.values(at));
    if (problem.addend) y = rounded_to(steps, y + load(problem.addend, at));
    return int8() ? y / load_columns(problem.partial_scales, at) : y;
  }

  [[nodiscard]] QFUSE_HOST_DEVICE Floats rescaled(const Floats& sum, Place at) const {
    return int8() ? sum * (load_columns(problem.partial_scales, at) / load_columns(problem.sum_scales, at)) : sum;
  }

  QFUSE_HOST_DEVICE void finish(Floats sum, Place at) const {
    if (int8()) sum = sum * load_columns(problem.sum_scales, at);
    if (problem.bias || problem.residual) sum = rounded_to(output_type(), sum);
    if (problem.bias) sum = sum + load_columns(problem.bias, at);
    if (problem.residual) sum = sum + load(problem.residual, at);
    store(problem.output, at, sum);
  }

  [[nodiscard]] QFUSE_HOST_DEVICE Floats read(const std::byte* piece, Place at) const {
    const int64_t first = at.column % kPieceColumns;
    if (plain()) {
      if (output_type() == DataType::float32) return decoded<Single>(load_aligned<32>(piece + first * 4));
      return decode_halves(output_type(), load_aligned<16>(piece + first * 2));
    }
    const Bits codes = load_aligned<8>(piece + first);
    if (int8()) return decoded<formats::Int8>(codes);
    const Floats values = fp8_type() == DataType::e4m3 ? decoded<formats::E4M3>(codes) : decoded<formats::E5M2>(codes);
    return values * splat(Single::decode(read_bytes(piece + kPieceColumns, sizeof(float))));
  }

  QFUSE_HOST_DEVICE void write(std::byte* piece, Place at, const Floats& values) const {
    const int64_t first = at.column % kPieceColumns;
    if (!plain()) return store_aligned<8>(piece + first, low_bit_codes(values));
    if (output_type() == DataType::float32) return store_aligned<32>(piece + first * 4, encoded<Single>(values));
    store_aligned<16>(piece + first * 2, encode_halves(output_type(), values));
  }

  [[nodiscard]] QFUSE_HOST_DEVICE Bits low_bit_codes(const Floats& values) const {
    // The chip converts to int8 by way of fp16.
    if (int8()) return encoded<formats::Int8>(rounded_to(DataType::float16, values));
    return fp8_type() == DataType::e4m3 ? encoded<formats::E4M3>(values) : encoded<formats::E5M2>(values);
  }

  // A NaN scale stands for a piece that was not finite.
  [[nodiscard]] QFUSE_HOST_DEVICE float fp8_scale(uint32_t largest) const {
    if (largest >= formats::kFloat32Infinity) return Single::decode(formats::kFloat32NaN);
    const float quotient = Single::decode(largest) / largest_value(fp8_type());
    return quotient == 0 ? 1 : quotient;
  }

  // Puts this block's share of some pieces on the wire, where the first of them goes first. `values(offset, at)` is
  // told the offset of its piece there.
  template <typename Team, typename Values>
  QFUSE_HOST_DEVICE void encode(const Chunk& chunk, Range pieces, std::byte* wire, int64_t block, const Team& team,
                                const Values& values) const {
    const Range own = pieces.slice(block, kItemsPerBlock / kPieceThreads);
    team.split(kPieceThreads, own.size(), [&](const Team& part, int64_t index) {
      const Chunk area = chunk.piece(own.begin + index);
      const int64_t offset = (own.begin + index - pieces.begin) * piece_bytes();
      const auto piece_values = [&](Place at) { return values(offset, at); };
      const float scale = fp8() ? fp8_scale(largest_in(area, part, piece_values)) : 1;
      part.each(vectors_in(area), [&](int64_t vector) {
        const Place at = vector_at(area, vector);
        const Floats unscaled = piece_values(at);
        write(wire + offset, at, fp8() ? unscaled / splat(scale) : unscaled);
        if (fp8() && vector == 0) write_bytes(wire + offset + kPieceColumns, sizeof scale, Single::encode(scale));
      });
    });
  }
};

// The plain exchange of a rank that is alone, which needs no wire.
struct OutputJob {
  Codec codec;
  Partial partial;
  Chunk chunk;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  template <typename Team>
  QFUSE_HOST_DEVICE void run(int64_t block, const Team& team) const {
    each_vector(chunk, block, team, [&](Place at) { codec.finish(codec.contribution(partial, at), at); });
  }
};

struct EncodeJob {
  Codec codec;
  Partial partial;
  Chunk chunk;
  std::byte* wire;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(chunk.pieces().size() * Codec::kPieceThreads); }

  template <typename Team>
  QFUSE_HOST_DEVICE void run(int64_t block, const Team& team) const {
    codec.encode(chunk, chunk.pieces(), wire, block, team,
                 [&](int64_t /*offset*/, Place at) { return codec.contribution(partial, at); });
  }
};

// Adds the pieces that a rank owns, in rank order.
struct SumJob {
  Codec codec;
  Chunk chunk;
  Range pieces;
  int ranks;
  const std::byte* received;  // these pieces from rank 0, then from rank 1, and so on
  std::byte* wire;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(pieces.size() * Codec::kPieceThreads); }

  template <typename Team>
  QFUSE_HOST_DEVICE void run(int64_t block, const Team& team) const {
    codec.encode(chunk, pieces, wire, block, team, [&](int64_t offset, Place at) {
      Floats sum = splat(-0.0F);  // adding it changes no bit
      for (int rank = 0; rank < ranks; ++rank)
        sum = sum + codec.read(received + rank * pieces.size() * codec.piece_bytes() + offset, at);
      return codec.rescaled(sum, at);
    });
  }
};

struct DecodeJob {
  Codec codec;
  Chunk chunk;
  const std::byte* wire;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  template <typename Team>
  QFUSE_HOST_DEVICE void run(int64_t block, const Team& team) const {
    each_vector(chunk, block, team, [&](Place at) {
      codec.finish(codec.read(wire + chunk.piece_at(at.row, at.column) * codec.piece_bytes(), at), at);
    });
  }
};

}  // namespace qfuse::cuda
