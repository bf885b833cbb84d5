// A GPU's plans for the operators that may involve other ranks: matmul, all-reduce and the plain collectives.
#include <cassert>

#include "cuda/backend.h"
#include "cuda/link.h"
#include "cuda/product.h"
#include "cuda/steps.h"

namespace qfuse::cuda {
namespace {

// With other ranks it waits for the work, so that a GPU's failure fails the group too.
void run_call(const Context& context, comm::Communicator& communicator, comm::CallDescription description,
              FunctionRef<void(comm::Call&)> enqueue) {
  description.on_gpu = 1;
  if (communicator.size() == 1) return communicator.run(description, enqueue);
  communicator.run(description, [&](comm::Call& call) { context.run([&] { enqueue(call); }); });
}

using Finish = FunctionRef<void(const Chunk&)>;

// The way from a rank's partial result, a layer float, to the output: through the exchange if there is one, and then
// the epilogue.
class SumPlan {
 public:
  // `sum` has at least the result's shape and type, even if no exchange is needed.
  SumPlan(Context& context, const ExchangeProblem& sum, const comm::CallDescription& call,
          comm::Communicator* communicator)
      : context_(&context),
        communicator_(communicator),
        call_(call),
        ranks_(communicator == nullptr ? 1 : communicator->size()),
        schedule_(sum, ranks_, most_chunk_pieces(sum.columns, context.driver().chunk_pieces())) {
    if (!needs_exchange(sum.kind, ranks_)) return;
    layout_.need(Scratch::inbox, schedule_.inbox_bytes());
    if (sums_stay()) layout_.need(Scratch::sums, schedule_.slot_bytes());
    if (ranks_ > 1 && sum.kind == ExchangeKind::int8)
      layout_.need(Scratch::exchange_scales, 2 * bytes_of(sum.type, sum.columns));
  }

  [[nodiscard]] const comm::CallDescription& call() const { return call_; }
  [[nodiscard]] const exchange::Chunks& chunks() const { return schedule_.chunks(); }
  [[nodiscard]] const ScratchLayout& layout() const { return layout_; }
  // Whoever produces the partial results adds their parts.
  ScratchLayout& layout() { return layout_; }

  // `sum` is null if no exchange is needed, and `finish` then takes each chunk to the output.
  void enqueue(const ExchangeProblem* sum, const Epilogue& epilogue, Produce produce, Finish finish) const {
    assert((sum != nullptr) == needs_exchange(call_.exchange, ranks_));
    if (communicator_ == nullptr) return enqueue_chunks(nullptr, sum, epilogue, produce, finish);
    comm::CallDescription description = call_;
    if (ranks_ > 1 && sum->kind == ExchangeKind::int8) description.scales_hash = fetch_hash_of_scales(*sum);
    run_call(*context_, *communicator_, description,
             [&](comm::Call& call) { enqueue_chunks(&call, sum, epilogue, produce, finish); });
  }

 private:
  [[nodiscard]] bool sums_stay() const { return ranks_ == 1 || schedule_.in_one_step(); }
  [[nodiscard]] std::byte* scratch(Scratch part) const { return context_->scratch(layout_, part); }

  void enqueue_chunks(comm::Call* call, const ExchangeProblem* sum, const Epilogue& epilogue, Produce produce,
                      Finish finish) const {
    Queue& queue = context_->queue();
    const exchange::Chunks& all = chunks();
    if (sum == nullptr || all.count() == 0) {
      for (int64_t i = 0; i < all.count(); ++i) finish(all[i]);
      return;
    }
    CodecSteps steps(queue, *sum, epilogue, ranks_, produce, sums_stay() ? scratch(Scratch::sums) : nullptr);
    std::byte* const inbox = scratch(Scratch::inbox);
    if (ranks_ > 1)
      return Link::open(*context_, *call, schedule_.slot_bytes(), inbox,
                        [&](Link& link) { schedule_.run(link, steps); });
    // A rank that is alone moves nothing.
    for (int64_t i = 0; i < all.count(); ++i) {
      steps.encode(all[i], {}, inbox);
      steps.sum_and_decode(all[i], {inbox});
    }
  }

  // The host cannot read the scales where they are.
  [[nodiscard]] uint64_t fetch_hash_of_scales(ExchangeProblem sum) const {
    const int64_t row_bytes = bytes_of(sum.type, sum.columns);
    std::vector<std::byte> fetched(2 * row_bytes);
    if (fetched.empty()) return exchange::hash_of_scales(sum);
    const auto row_at = [&](std::byte* start) { return dense_matrix(start, sum.type, 1, sum.columns); };
    std::byte* const dense = scratch(Scratch::exchange_scales);
    Queue& queue = context_->queue();
    context_->run([&] {
      queue.launch(CopyJob{sum.partial_scales, row_at(dense), 1, sum.columns});
      queue.launch(CopyJob{sum.sum_scales, row_at(dense + row_bytes), 1, sum.columns});
      queue.copy(fetched.data(), dense, 2 * row_bytes);
    });
    sum.partial_scales = row_at(fetched.data());
    sum.sum_scales = row_at(fetched.data() + row_bytes);
    return exchange::hash_of_scales(sum);
  }

  Context* context_;
  comm::Communicator* communicator_;
  comm::CallDescription call_;
  int ranks_;
  exchange::Schedule schedule_;
  ScratchLayout layout_;
};

}  // namespace

Engine::Plan<MatmulProblem> Engine::plan(const MatmulProblem& problem, comm::Communicator* communicator) {
  expect_kernels_for(problem.product);
  const comm::CallDescription call = exchange::describe(problem);
  SumPlan sum(context_, problem.exchange.value_or(ExchangeProblem{call.rows, call.columns, call.type}), call,
              communicator);
  // The FP8 exchanges take the product as it is, and all else rounds it first.
  const bool rounds = call.exchange == ExchangeKind::plain || call.exchange == ExchangeKind::int8;
  const ProductPlan product(problem.product, context_.capability(), rounds ? call.type : DataType::float32);
  for (int64_t i = 0; i < sum.chunks().count(); ++i)
    product.add_scratch(problem.product, sum.chunks()[i], sum.layout());

  const auto enqueue = [this, communicator, sum, product](const MatmulProblem& given) {
    assert(exchange::describe(given) == sum.call());
    // An operand that is aligned otherwise may need a copy, for which the scratch has no room.
    if (!product.is_aligned_as(given.product)) return plan(given, communicator).enqueue(given);
    Product work(context_, product, sum.layout(), given);
    sum.enqueue(
        given.exchange ? &*given.exchange : nullptr, given.epilogue,
        [&](const Chunk& chunk) { return work.compute(chunk); }, [&](const Chunk& chunk) { work.finish(chunk); });
  };
  return {*this, sum.layout().bytes(), enqueue};
}

Engine::Plan<AllReduceProblem> Engine::plan(const AllReduceProblem& problem, comm::Communicator& communicator) {
  const int ranks = communicator.size();
  if (is_layer_float(problem.exchange.type) && problem.exchange.reduction == Reduction::sum) {
    const SumPlan sum(context_, problem.exchange, exchange::describe(problem), &communicator);
    const auto enqueue = [this, sum, ranks](const AllReduceProblem& given) {
      assert(exchange::describe(given) == sum.call());
      const Partial whole{given.input, {{0, given.exchange.rows}, {0, given.exchange.columns}}};
      sum.enqueue(
          needs_exchange(given.exchange.kind, ranks) ? &given.exchange : nullptr, given.epilogue,
          [&](const Chunk& /*chunk*/) { return whole; },
          [&](const Chunk& chunk) {
            launch_epilogue(context_.queue(), {whole, given.epilogue, chunk});
          });
    };
    return {*this, sum.layout().bytes(), enqueue};
  }

  // Half as many pieces, as their elements may be twice as wide as fp32.
  const exchange::Schedule schedule(problem.exchange, ranks, context_.driver().chunk_pieces() / 2);
  ScratchLayout layout;
  layout.need(Scratch::inbox, schedule.inbox_bytes());
  const auto enqueue = [this, &communicator, schedule, layout](const AllReduceProblem& given) {
    run_call(context_, communicator, exchange::describe(given), [&](comm::Call& call) {
      if (schedule.chunks().count() == 0) return;
      ReductionSteps steps(context_.queue(), given, call.size());
      Link::open(context_, call, schedule.slot_bytes(), context_.scratch(layout, Scratch::inbox),
                 [&](Link& link) { schedule.run(link, steps); });
    });
  };
  return {*this, layout.bytes(), enqueue};
}

Engine::Plan<exchange::CollectiveProblem> Engine::plan(const exchange::CollectiveProblem& problem,
                                                       comm::Communicator& communicator) {
  // The ranks' parts together are as large as a chunk of fp32.
  const int64_t part_pieces = ceil_div(context_.driver().chunk_pieces(), communicator.size());
  const exchange::CollectiveSchedule schedule(problem.call, communicator.size(),
                                              bytes_of(DataType::float32, part_pieces * kPieceColumns));
  ScratchLayout layout;
  layout.need(Scratch::inbox, schedule.inbox_bytes());
  const auto enqueue = [this, &communicator, schedule, layout](const exchange::CollectiveProblem& given) {
    run_call(context_, communicator, given.call, [&](comm::Call& call) {
      if (schedule.slot_bytes() == 0) return;
      const auto reduce = [&](const comm::Inbox& parts, int64_t count, std::byte* result) {
        context_.queue().launch(
            ReduceJob{given.call.type, given.call.reduction, count, call.size(), parts[0], count, result});
      };
      std::byte* const inbox = schedule.reduces() ? context_.scratch(layout, Scratch::inbox) : nullptr;
      Link::open(context_, call, schedule.slot_bytes(), inbox, [&](Link& link) { schedule.run(link, given, reduce); });
    });
  };
  return {*this, layout.bytes(), enqueue};
}

}  // namespace qfuse::cuda
