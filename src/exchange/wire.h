// The one form in which results travel between ranks, on every back end, and which rank adds up which part.
//
// The wire holds a chunk's pieces one after the other, row by row. Each takes piece_bytes(), even the last of a row,
// which may have fewer than kPieceColumns elements; the bytes left over mean nothing.
//
//   plain   the elements, in the exchange's type
//   int8    a code for each element; the scales are the same on every rank, so they do not travel
//   FP8     an fp32 scale, and then a code for each element; a NaN scale stands for a piece that was not finite
//
// The wire starts at a multiple of kCacheLine, so that FP8 pieces are aligned to 4 bytes and the others to 64.
#pragma once

#include "problem/exchange.h"

namespace qfuse::exchange {

constexpr int64_t kFp8ScaleBytes = sizeof(float);
constexpr int64_t kFp8PieceBytes = kFp8ScaleBytes + kPieceColumns;

constexpr int64_t piece_bytes(const ExchangeProblem& problem) {
  if (problem.kind == ExchangeKind::plain) return bytes_of(problem.type, kPieceColumns);
  return problem.kind == ExchangeKind::int8 ? kPieceColumns : kFp8PieceBytes;
}

// A piece's owner adds up all ranks' values of it. Each rank owns neighbouring pieces, in rank order, and that is all
// that the schedule and the back ends assume: only pieces_of() knows where the cuts fall.
struct Ownership {
  Chunk chunk;
  int ranks;

  // Even shares, whatever rows they fall in, so that a single row keeps all ranks busy.
  [[nodiscard]] constexpr Range pieces_of(int rank) const { return chunk.pieces().share(rank, ranks); }
};

}  // namespace qfuse::exchange
