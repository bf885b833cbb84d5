#include "ops/matmul_all_reduce.h"

#include "cpu/matmul/product.h"
#include "ops/all_reduce.h"
#include "ops/pipeline.h"

namespace qfuse::ops {
namespace {

// A tile's rows are short runs far apart, which the hardware does not fetch ahead.
constexpr int64_t kRowsAhead = 8;

void fetch_to_write(const std::byte* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(start + offset, 1);
}

void run_alone(cpu::Product& product, const Codec& codec) {
  const Matrix& output = codec.problem().output;
  product.compute(
      {0, codec.problem().rows}, {0, codec.problem().columns},
      [&](int64_t row, Range columns, const float* values) {
        if (output.dense_rows() && row + kRowsAhead < codec.problem().rows)
          fetch_to_write(output.at(row + kRowsAhead, columns.begin), bytes_of(output.type(), columns.size()));
        codec.exchange_alone(row, columns, values);
      },
      [] {});
}

void run_with_peers(cpu::Context& context, comm::Call& call, cpu::Product& product, const Codec& codec) {
  const int64_t piece_bytes = codec.problem().piece_bytes();
  reduce_in_chunks(context, call, codec, [&](const Chunk& chunk, Range /*unread*/, std::byte* wire) {
    const auto encode = [&](int64_t row, Range columns, const float* values) {
      if (row + kRowsAhead < chunk.rows.end)
        fetch_to_write(wire + chunk.piece_at(row + kRowsAhead, columns.begin) * piece_bytes,
                       columns.size() * piece_bytes / kPieceColumns);
      codec.encode(row, columns, values, wire + chunk.piece_at(row, columns.begin) * piece_bytes);
    };
    product.compute(chunk.rows, chunk.columns, encode, [&] { call.poll(); });
  });
}

}  // namespace

void matmul_all_reduce(cpu::Context& context, comm::Communicator* communicator, const MatmulProblem& problem) {
  const ExchangeProblem& exchange = problem.exchange;
  const Codec codec(context.kernels(), exchange);
  cpu::Product product(context, problem.product);
  if (communicator == nullptr) {
    run_alone(product, codec);
    return;
  }
  communicator->run(describe(comm::Operation::matmul, exchange), [&](comm::Call& call) {
    if (call.size() == 1) {
      run_alone(product, codec);
    } else {
      run_with_peers(context, call, product, codec);
    }
  });
}

}  // namespace qfuse::ops
