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

template <typename Finish>
void run_alone(cpu::Product& product, const MatmulProblem& problem, const Finish& finish) {
  const Matrix& output = problem.epilogue.output;
  product.compute(
      {0, problem.product.m}, {0, problem.product.n},
      [&](int64_t row, Range columns, const float* values) {
        if (output.dense_rows() && row + kRowsAhead < problem.product.m)
          fetch_to_write(output.at(row + kRowsAhead, columns.begin), bytes_of(output.type(), columns.size()));
        cpu::Run addend;
        finish(row, columns, values, problem.addend.read(row, columns, addend.data()));
      },
      [] {});
}

void run_with_peers(cpu::Context& context, comm::Call& call, cpu::Product& product, const Matrix& addend,
                    const Codec& codec) {
  const int64_t piece_bytes = codec.problem().piece_bytes();
  reduce_in_chunks(context, call, codec, [&](const Chunk& chunk, Range /*unread*/, std::byte* wire) {
    const auto encode = [&](int64_t row, Range columns, const float* values) {
      if (row + kRowsAhead < chunk.rows.end)
        fetch_to_write(wire + chunk.piece_at(row + kRowsAhead, columns.begin) * piece_bytes,
                       columns.size() * piece_bytes / kPieceColumns);
      cpu::Run spare;
      codec.encode(columns, values, addend.read(row, columns, spare.data()),
                   wire + chunk.piece_at(row, columns.begin) * piece_bytes);
    };
    product.compute(chunk.rows, chunk.columns, encode, [&] { call.poll(); });
  });
}

void run_matmul(cpu::Context& context, comm::Call* call, const MatmulProblem& problem) {
  const cpu::EpiloguePlan epilogue(context.kernels(), problem.epilogue, problem.product.m * problem.product.n);
  cpu::Product product(context, problem.product);
  if (!problem.exchange)
    return run_alone(product, problem, [&](auto... run) { epilogue.from_product(problem.epilogue, run...); });
  const Codec codec(context.kernels(), *problem.exchange, epilogue, problem.epilogue);
  if (call != nullptr && call->size() > 1) return run_with_peers(context, *call, product, problem.addend, codec);
  run_alone(product, problem, [&](auto... run) { codec.exchange_alone(run...); });
}

}  // namespace

void matmul_all_reduce(cpu::Context& context, comm::Communicator* communicator, const MatmulProblem& problem) {
  if (communicator == nullptr) return run_matmul(context, nullptr, problem);
  communicator->run(describe(problem, problem.exchange ? scales_hash(*problem.exchange) : 0),
                    [&](comm::Call& call) { run_matmul(context, &call, problem); });
}

}  // namespace qfuse::ops
