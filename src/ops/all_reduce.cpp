#include "ops/all_reduce.h"

#include <cstring>

#include "core/hash.h"
#include "cpu/elements.h"
#include "ops/pipeline.h"

namespace qfuse::ops {

uint64_t scales_hash(const ExchangeProblem& problem) {
  if (problem.kind != ExchangeKind::int8) return 0;
  // Each scale has a chain of its own, so that the multiplications overlap.
  uint64_t partial = kEmptyHash;
  uint64_t sum = kEmptyHash;
  const auto include = [&](auto bits) {
    for (int64_t column = 0; column < problem.columns; ++column) {
      std::memcpy(&bits, problem.partial_scales.at(0, column), sizeof bits);
      partial = hash_word(bits, partial);
      std::memcpy(&bits, problem.sum_scales.at(0, column), sizeof bits);
      sum = hash_word(bits, sum);
    }
  };
  problem.type == DataType::float32 ? include(uint32_t{}) : include(uint16_t{});
  return hash_word(sum, hash_word(partial, kEmptyHash));
}

comm::CallDescription describe(const MatmulProblem& problem, uint64_t scales_hash) {
  return {.operation = comm::Operation::matmul,
          .type = problem.epilogue.output.type(),
          .exchange = problem.exchange ? problem.exchange->kind : ExchangeKind::plain,
          .rows = problem.product.m,
          .columns = problem.product.n,
          .scales_hash = scales_hash};
}

comm::CallDescription describe(const AllReduceProblem& problem, uint64_t scales_hash) {
  return {.operation = comm::Operation::all_reduce,
          .type = problem.exchange.type,
          .exchange = problem.exchange.kind,
          .rows = problem.given_rows,
          .columns = problem.given_columns,
          .scales_hash = scales_hash};
}

void all_reduce(cpu::Context& context, comm::Call& call, const AllReduceProblem& all) {
  const ExchangeProblem& problem = all.exchange;
  const Matrix& input = all.input;
  const cpu::EpiloguePlan epilogue(context.kernels(), all.epilogue, problem.rows * problem.columns);
  const Codec codec(context.kernels(), problem, epilogue, all.epilogue);
  const int64_t piece_bytes = problem.piece_bytes();
  const bool plain = problem.kind == ExchangeKind::plain;
  const auto encode = [&](const Chunk& chunk, Range pieces, std::byte* wire) {
    if (pieces.empty()) return;
    context.run_over(pieces, piece_bytes, [&](Range share, const cpu::Worker& /*worker*/) {
      chunk.for_each_run(share, plain ? share.size() : kMostRunPieces, [&](int64_t piece, int64_t row, Range columns) {
        std::byte* const place = wire + piece * piece_bytes;
        if (plain) {
          const std::byte* const dense = input.read(row, columns, place);
          if (dense != place) std::memcpy(place, dense, bytes_of(input.type(), columns.size()));
        } else {
          std::array<float, cpu::kMostRunColumns> values;
          cpu::read_floats(context.kernels(), input, row, columns, values.data());
          codec.encode(columns, values.data(), nullptr, place);
        }
      });
    });
  };
  const auto produce = [&](const Chunk& chunk, Range unread, std::byte* wire) {
    encode(chunk, {0, unread.begin}, wire);
    encode(chunk, {unread.end, chunk.pieces().end}, wire);
  };
  reduce_in_chunks(context, call, codec, produce, plain && input.dense_rows() ? input : Matrix());
}

}  // namespace qfuse::ops
