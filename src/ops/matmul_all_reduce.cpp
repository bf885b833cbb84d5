#include "ops/matmul_all_reduce.h"

#include "cpu/product.h"
#include "ops/all_reduce.h"
#include "ops/pipeline.h"

namespace qfuse::ops {
namespace {

void run_alone(cpu::Product& product, const Codec& codec) {
  product.compute(
      {0, codec.problem().rows}, {0, codec.problem().columns},
      [&](int64_t row, Range columns, const float* values) { codec.exchange_alone(row, columns, values); }, [] {});
}

void run_with_peers(cpu::Context& context, comm::Call& call, cpu::Product& product, const Codec& codec) {
  const int64_t piece_bytes = codec.problem().piece_bytes();
  reduce_in_chunks(context, call, codec, [&](const Chunk& chunk, std::byte* wire) {
    const auto encode = [&](int64_t row, Range columns, const float* values) {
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
