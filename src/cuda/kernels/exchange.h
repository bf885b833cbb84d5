// The arithmetic of the exchanges, as docs/matmul_all_reduce.md gives it.
#pragma once

#include "cuda/kernels/epilogue.h"
#include "cuda/kernels/quantize.h"
#include "exchange/wire.h"

namespace qfuse::cuda {

// FP8 pieces are aligned to only 4 bytes, so a vector of their codes takes two accesses.
using Word __attribute__((may_alias)) = uint32_t;

QFUSE_DEVICE Bits load_code_words(const std::byte* address) {
  const Word low = reinterpret_cast<const Word*>(address)[0];
  const Word high = reinterpret_cast<const Word*>(address)[1];
  return vector_of([&](int i) { return (i < 4 ? low : high) >> (i % 4 * 8) & 0xFF; });
}

QFUSE_DEVICE void store_code_words(std::byte* address, const Bits& codes) {
  reinterpret_cast<Word*>(address)[0] = codes[0] | codes[1] << 8 | codes[2] << 16 | codes[3] << 24;
  reinterpret_cast<Word*>(address)[1] = codes[4] | codes[5] << 8 | codes[6] << 16 | codes[7] << 24;
}

// Reads and writes the wire as exchange/wire.h lays it out.
struct Codec {
  static constexpr int kPieceThreads = kPieceColumns / kLanes;

  ExchangeProblem problem;

  [[nodiscard]] constexpr bool plain() const { return problem.kind == ExchangeKind::plain; }
  [[nodiscard]] constexpr bool int8() const { return problem.kind == ExchangeKind::int8; }
  [[nodiscard]] constexpr bool fp8() const { return !plain() && !int8(); }
  [[nodiscard]] constexpr DataType fp8_type() const {
    return problem.kind == ExchangeKind::e4m3 ? DataType::e4m3 : DataType::e5m2;
  }
  [[nodiscard]] constexpr int64_t piece_bytes() const { return exchange::piece_bytes(problem); }

  // These three give what goes on the wire first, what goes on it after the sum, and the finished sum.
  [[nodiscard]] QFUSE_DEVICE Floats contribution(const Partial& partial, Place at) const {
    const DataType type = fp8() ? DataType::float32 : problem.type;
    const Floats y = rounded_to(type, partial.result(type, at));
    return int8() ? y / load_columns(problem.partial_scales, at) : y;
  }

  [[nodiscard]] QFUSE_DEVICE Floats rescaled(const Floats& sum, Place at) const {
    return int8() ? sum * (load_columns(problem.partial_scales, at) / load_columns(problem.sum_scales, at)) : sum;
  }

  [[nodiscard]] QFUSE_DEVICE Floats finished(const Floats& sum, Place at) const {
    return int8() ? sum * load_columns(problem.sum_scales, at) : sum;
  }

  [[nodiscard]] QFUSE_DEVICE Floats read(const std::byte* piece, Place at) const {
    const int64_t first = at.column % kPieceColumns;
    if (plain()) {
      if (problem.type == DataType::float32) return decoded<Single>(load_aligned<32>(piece + first * 4));
      return decode_halves(problem.type, load_aligned<16>(piece + first * 2));
    }
    if (int8()) return decoded<formats::Int8>(load_aligned<8>(piece + first));
    const Bits codes = load_code_words(piece + exchange::kFp8ScaleBytes + first);
    const Floats values = fp8_type() == DataType::e4m3 ? decoded<formats::E4M3>(codes) : decoded<formats::E5M2>(codes);
    return values * splat(Single::decode(*reinterpret_cast<const Word*>(piece)));
  }

  QFUSE_DEVICE void write(std::byte* piece, Place at, const Floats& values) const {
    const int64_t first = at.column % kPieceColumns;
    // The chip converts to int8 by way of fp16.
    if (int8()) return store_aligned<8>(piece + first, encoded<formats::Int8>(rounded_to(DataType::float16, values)));
    if (fp8()) return store_code_words(piece + exchange::kFp8ScaleBytes + first, fp8_codes(values));
    if (problem.type == DataType::float32) return store_aligned<32>(piece + first * 4, encoded<Single>(values));
    store_aligned<16>(piece + first * 2, encode_halves(problem.type, values));
  }

  [[nodiscard]] QFUSE_DEVICE Bits fp8_codes(const Floats& values) const {
    return fp8_type() == DataType::e4m3 ? encoded<formats::E4M3>(values) : encoded<formats::E5M2>(values);
  }

  // A NaN scale stands for a piece that was not finite.
  [[nodiscard]] QFUSE_DEVICE float fp8_scale(uint32_t largest) const {
    if (largest >= formats::kFloat32Infinity) return Single::decode(formats::kFloat32NaN);
    const float quotient = Single::decode(largest) / formats::largest_of(fp8_type());
    return quotient == 0 ? 1 : quotient;
  }

  // Puts this block's share of some pieces on the wire, where the first of them goes first. `values(offset, at)` is
  // told the offset of its piece there.
  template <typename Values>
  QFUSE_DEVICE void encode(const Chunk& chunk, Range pieces, std::byte* wire, int64_t block,
                           const Values& values) const {
    const Range own = pieces.slice(block, kItemsPerBlock / kPieceThreads);
    Team().split(kPieceThreads, own.size(), [&](const Team& part, int64_t index) {
      const Chunk area = chunk.piece(own.begin + index);
      const int64_t offset = (own.begin + index - pieces.begin) * piece_bytes();
      const auto piece_values = [&](Place at) { return values(offset, at); };
      const float scale = fp8() ? fp8_scale(largest_in(area, part, piece_values)) : 1;
      part.each(vectors_in(area), [&](int64_t vector) {
        const Place at = vector_at(area, vector);
        const Floats unscaled = piece_values(at);
        write(wire + offset, at, fp8() ? unscaled / splat(scale) : unscaled);
        if (fp8() && vector == 0) *reinterpret_cast<Word*>(wire + offset) = Single::encode(scale);
      });
    });
  }
};

struct EncodeJob {
  Codec codec;
  Partial partial;
  Chunk chunk;
  std::byte* wire;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(chunk.pieces().size() * Codec::kPieceThreads); }

  QFUSE_DEVICE void run(int64_t block) const {
    codec.encode(chunk, chunk.pieces(), wire, block,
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

  QFUSE_DEVICE void run(int64_t block) const {
    codec.encode(chunk, pieces, wire, block, [&](int64_t offset, Place at) {
      Floats sum = splat(-0.0F);  // adding it changes no bit
      for (int rank = 0; rank < ranks; ++rank)
        sum = sum + codec.read(received + rank * pieces.size() * codec.piece_bytes() + offset, at);
      return codec.rescaled(sum, at);
    });
  }
};

// Takes a chunk's sum from the wire to the epilogue.
struct DecodeJob {
  Codec codec;
  Epilogue epilogue;
  Chunk chunk;
  const std::byte* wire;

  [[nodiscard]] constexpr int64_t blocks() const { return blocks_for(vectors_in(chunk)); }

  QFUSE_DEVICE void run(int64_t block) const {
    each_vector(chunk, block, [&](Place at) {
      const std::byte* const piece = wire + chunk.piece_at(at.row, at.column) * codec.piece_bytes();
      finish(epilogue, codec.finished(codec.read(piece, at), at), at);
    });
  }
};

}  // namespace qfuse::cuda
