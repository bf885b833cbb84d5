// The CPU's plans for the operators that may involve other ranks: matmul, all-reduce and the plain collectives.
#include <cassert>
#include <cstring>

#include "cpu/backend.h"
#include "cpu/elements.h"
#include "cpu/exchange/steps.h"
#include "cpu/matmul/product.h"

namespace qfuse::cpu {
namespace {

// The rows that a product hands over are short runs far apart, which the hardware does not fetch ahead.
constexpr int64_t kRowsAhead = 8;

void fetch_to_write(const std::byte* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(start + offset, 1);
}

// A rank's part of a slot holds whole pieces.
exchange::Schedule schedule_for(const ExchangeProblem& problem, const comm::Communicator& communicator) {
  const int ranks = communicator.size();
  return {problem, ranks, communicator.part_bytes() / exchange::piece_bytes(problem) * ranks};
}

comm::CallDescription with_scales(comm::CallDescription call, const ExchangeProblem& problem) {
  call.scales_hash = exchange::hash_of_scales(problem);
  return call;
}

class MatmulPlan {
 public:
  MatmulPlan(Context& context, const MatmulProblem& problem, comm::Communicator* communicator)
      : context_(&context),
        communicator_(communicator),
        call_(exchange::describe(problem)),
        kernel_(&kernel_for(context.kernels(), problem.product)),
        epilogue_(context.kernels(), problem.epilogue, problem.product.m * problem.product.n) {
    const int ranks = communicator == nullptr ? 1 : communicator->size();
    assert(problem.exchange.has_value() == needs_exchange(call_.exchange, ranks));
    if (!problem.exchange) return;
    codec_ = codec_kernels(context.kernels(), *problem.exchange);
    if (ranks > 1) schedule_ = schedule_for(*problem.exchange, *communicator);
  }

  [[nodiscard]] int64_t scratch_bytes(const ProductProblem& product) const {
    const bool chunked = schedule_ && schedule_->chunks().count() > 0;
    return Product::scratch_bytes(*context_, product, *kernel_,
                                  chunked ? schedule_->chunks()[0].rows.size() : product.m);
  }

  void operator()(const MatmulProblem& problem) const {
    assert(exchange::describe(problem) == call_ && &kernel_for(context_->kernels(), problem.product) == kernel_);
    if (communicator_ == nullptr) return run_alone(problem);
    // Even a group of one runs the call, since it may have failed.
    communicator_->run(problem.exchange ? with_scales(call_, *problem.exchange) : call_, [&](comm::Call& call) {
      if (!problem.exchange || !schedule_) return run_alone(problem);
      run_with_peers(problem, *problem.exchange, *schedule_, call);
    });
  }

 private:
  // Each run of the product goes to the output while it is in the cache, through any exchange's rounding.
  void run_alone(const MatmulProblem& problem) const {
    const Matrix& output = problem.epilogue.output;
    const auto finish = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
      if (output.dense_rows() && row + kRowsAhead < problem.product.m)
        fetch_to_write(output.at(row + kRowsAhead, columns.begin), bytes_of(output.type(), columns.size()));
      auto& scratch = worker.sink_scratch<RunScratch>();
      const std::byte* const addend = problem.addend.read(row, columns, scratch.addend.data());
      if (!problem.exchange) return epilogue_.from_product(problem.epilogue, row, columns, values, addend, scratch);
      const Codec codec(codec_, *problem.exchange);
      codec.encode(columns, values, addend, scratch.wire.data(), scratch);
      const std::array<const std::byte*, 1> runs{scratch.wire.data()};
      Receiver{codec, epilogue_, problem.epilogue}.sum_and_decode(row, columns, runs, scratch);
    };
    Product(*context_, problem.product, *kernel_).compute({0, problem.product.m}, {0, problem.product.n}, finish, [] {
    });
  }

  // Each run of the product is encoded straight into the transport's slot.
  void run_with_peers(const MatmulProblem& problem, const ExchangeProblem& sum, const exchange::Schedule& schedule,
                      comm::Call& call) const {
    Product product(*context_, problem.product, *kernel_);
    const Codec codec(codec_, sum);
    const int64_t piece_bytes = codec.piece_bytes();
    const auto encode = [&](const Chunk& chunk, Range /*kept*/, std::byte* wire) {
      const auto encode_run = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
        const auto place = [&](int64_t of_row) { return wire + chunk.piece_at(of_row, columns.begin) * piece_bytes; };
        if (row + kRowsAhead < chunk.rows.end)
          fetch_to_write(place(row + kRowsAhead), columns.size() * piece_bytes / kPieceColumns);
        auto& scratch = worker.sink_scratch<RunScratch>();
        codec.encode(columns, values, problem.addend.read(row, columns, scratch.addend.data()), place(row), scratch);
      };
      product.compute(chunk.rows, chunk.columns, encode_run, [&] { call.poll(); });
    };
    const Receiver receiver{codec, epilogue_, problem.epilogue};
    ExchangeSteps steps(*context_, call, receiver, encode);
    TransportChannel channel(*context_, call);
    schedule.run(channel, steps);
  }

  Context* context_;
  comm::Communicator* communicator_;
  comm::CallDescription call_;
  const MatmulKernel* kernel_;
  EpiloguePlan epilogue_;
  CodecKernels codec_{};
  std::optional<exchange::Schedule> schedule_;  // only with other ranks
};

class AllReducePlan {
 public:
  AllReducePlan(Context& context, const AllReduceProblem& problem, comm::Communicator& communicator)
      : context_(&context),
        communicator_(&communicator),
        call_(exchange::describe(problem)),
        epilogue_(context.kernels(), problem.epilogue, problem.exchange.rows * problem.exchange.columns),
        codec_(codec_kernels(context.kernels(), problem.exchange)),
        schedule_(schedule_for(problem.exchange, communicator)),
        sums_from_input_(problem.exchange.kind == ExchangeKind::plain && problem.input.dense_rows()) {}

  void operator()(const AllReduceProblem& problem) const {
    assert(exchange::describe(problem) == call_ && (!sums_from_input_ || problem.input.dense_rows()));
    communicator_->run(with_scales(call_, problem.exchange), [&](comm::Call& call) {
      const Codec codec(codec_, problem.exchange);
      const auto encode = [&](const Chunk& chunk, Range kept, std::byte* wire) {
        const Range skipped = sums_from_input_ ? kept : Range{};
        encode_pieces(codec, problem.input, chunk, {0, skipped.begin}, wire);
        encode_pieces(codec, problem.input, chunk, {skipped.end, chunk.pieces().end}, wire);
      };
      const Receiver receiver{codec, epilogue_, problem.epilogue};
      ExchangeSteps steps(*context_, call, receiver, encode, sums_from_input_ ? &problem.input : nullptr);
      TransportChannel channel(*context_, call);
      schedule_.run(channel, steps);
    });
  }

 private:
  void encode_pieces(const Codec& codec, const Matrix& input, const Chunk& chunk, Range pieces, std::byte* wire) const {
    if (pieces.empty()) return;
    const int64_t piece_bytes = codec.piece_bytes();
    context_->run_over(pieces, piece_bytes, [&](Range share, const Worker& worker) {
      auto& scratch = worker.sink_scratch<RunScratch>();
      const int64_t most = codec.plain() ? share.size() : kMostRunPieces;
      chunk.for_each_run(share, most, [&](int64_t piece, int64_t row, Range columns) {
        std::byte* const place = wire + piece * piece_bytes;
        if (codec.plain()) {
          const std::byte* const dense = input.read(row, columns, place);
          if (dense != place) std::memcpy(place, dense, bytes_of(input.type(), columns.size()));
        } else {
          read_floats(context_->kernels(), input, row, columns, scratch.input.data());
          codec.encode(columns, scratch.input.data(), nullptr, place, scratch);
        }
      });
    });
  }

  Context* context_;
  comm::Communicator* communicator_;
  comm::CallDescription call_;
  EpiloguePlan epilogue_;
  CodecKernels codec_;
  exchange::Schedule schedule_;
  bool sums_from_input_;  // the pieces that this rank owns need no copy on the wire
};

}  // namespace

Engine::Plan<MatmulProblem> Engine::plan(const MatmulProblem& problem, comm::Communicator* communicator) {
  const MatmulPlan steps(context_, problem, communicator);
  return {*this, steps.scratch_bytes(problem.product), steps};
}

Engine::Plan<AllReduceProblem> Engine::plan(const AllReduceProblem& problem, comm::Communicator& communicator) {
  return {*this, 0, AllReducePlan(context_, problem, communicator)};
}

Engine::Plan<exchange::CollectiveProblem> Engine::plan(const exchange::CollectiveProblem& problem,
                                                       comm::Communicator& communicator) {
  const exchange::CollectiveSchedule schedule(problem.call, communicator.size(), communicator.part_bytes());
  Combine* const kernel =
      schedule.reduces() ? reduction_kernel(context_.kernels(), problem.call.type, problem.call.reduction) : nullptr;
  return {*this, 0, [this, &communicator, schedule, kernel](const exchange::CollectiveProblem& given) {
            communicator.run(given.call, [&](comm::Call& call) {
              TransportChannel channel(context_, call);
              schedule.run(channel, given, [&](const comm::Inbox& parts, int64_t count, std::byte* result) {
                kernel(parts.data(), call.size(), {}, count, result);
              });
            });
          }};
}

}  // namespace qfuse::cpu
