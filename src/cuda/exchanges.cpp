// The all-reduce that every exchange shares: encode, all-to-all, sum, encode, all-gather, decode, a chunk at a time.
#include "cuda/link.h"
#include "cuda/operators.h"
#include "cuda/product.h"

namespace qfuse::cuda {
namespace {

void reduce_chunk(Queue& queue, Link& link, const Codec& codec, const Epilogue& epilogue, const Partial& partial,
                  const Chunk& chunk, std::byte* inbox) {
  const auto bytes_of_owner = [&](int owner) {
    const Range pieces = chunk.owned_by(owner, link.size());
    return Range{pieces.begin * codec.piece_bytes(), pieces.end * codec.piece_bytes()};
  };
  const Range own = bytes_of_owner(link.rank());
  queue.launch(EncodeJob{codec, partial, chunk, link.outbox()});
  link.trade([&](int sender) { return Transfer{own, inbox + sender * own.size()}; });
  queue.launch(SumJob{codec, chunk, chunk.owned_by(link.rank(), link.size()), link.size(), inbox, link.outbox()});
  link.trade([&](int owner) {
    const Range sums = bytes_of_owner(owner);
    return Transfer{{0, sums.size()}, inbox + sums.begin};
  });
  queue.launch(DecodeJob{codec, epilogue, chunk, inbox});
}

// For a result that is not empty.
void reduce(Context& context, comm::Call* call, int64_t rows, int64_t columns, const ExchangeProblem* exchange,
            const Epilogue& epilogue, FunctionRef<Partial(const Chunk&)> produce) {
  const ChunkPlan chunks = plan_chunks(rows, columns, context.driver().chunk_pieces());
  if (exchange == nullptr) {
    for (int64_t i = 0; i < chunks.count(); ++i)
      context.queue().launch(EpilogueJob{produce(chunks[i]), epilogue, chunks[i]});
    return;
  }
  const Codec codec{*exchange};
  // The first chunk is the largest, and no rank owns a whole piece more than its share.
  const int64_t pieces = chunks[0].pieces().size();
  Link::open(context, call, pieces * codec.piece_bytes(), [&](Link& link) {
    std::byte* const inbox = context.scratch(Scratch::inbox, (pieces + link.size()) * codec.piece_bytes());
    for (int64_t i = 0; i < chunks.count(); ++i)
      reduce_chunk(context.queue(), link, codec, epilogue, produce(chunks[i]), chunks[i], inbox);
  });
}

}  // namespace

void matmul_all_reduce(Context& context, comm::Call* call, const MatmulProblem& problem) {
  if (problem.product.m == 0) return;
  context.run([&] {
    Product product(context, problem.product);
    const ExchangeProblem* const exchange = problem.exchange ? &*problem.exchange : nullptr;
    reduce(context, call, problem.product.m, problem.product.n, exchange, problem.epilogue, [&](const Chunk& chunk) {
      Partial partial = product.compute(chunk);
      partial.addend = problem.addend;
      return partial;
    });
  });
}

void all_reduce(Context& context, comm::Call& call, const AllReduceProblem& problem) {
  const ExchangeProblem& exchange = problem.exchange;
  if (exchange.rows == 0 || exchange.columns == 0) return;
  const Partial whole{problem.input, {{0, exchange.rows}, {0, exchange.columns}}};
  context.run([&] {
    reduce(context, &call, exchange.rows, exchange.columns,
           needs_exchange(exchange.kind, call.size()) ? &exchange : nullptr, problem.epilogue,
           [&](const Chunk& /*chunk*/) { return whole; });
  });
}

}  // namespace qfuse::cuda
