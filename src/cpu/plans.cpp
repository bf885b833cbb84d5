// The CPU's plans for the matmuls, the all-reduce and the plain collectives.
#include <cassert>
#include <cstring>

#include "cpu/backend.h"
#include "cpu/decoder/decoder.h"
#include "cpu/elements.h"
#include "cpu/fused/matmul_activation.h"
#include "cpu/fused/matmul_norm.h"
#include "cpu/matmul_plan.h"

namespace qfuse::cpu {
namespace {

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

void all_reduce(Context& context, const AllReduceProblem& problem, comm::Communicator& communicator) {
  AllReducePlan(context, problem, communicator)(problem);
}

Engine::Plan<MatmulProblem> Engine::plan(const MatmulProblem& problem, comm::Communicator* communicator) {
  const MatmulPlan steps(context_, problem, communicator);
  return {*this, steps.scratch_bytes(problem.product), steps};
}

// These make their choices as they go, with those of the steps that they join.

Engine::Plan<MatmulActivationProblem> Engine::plan(const MatmulActivationProblem& /*problem*/) {
  return {*this, 0, [this](const MatmulActivationProblem& problem) { matmul_activation(context_, problem); }};
}

Engine::Plan<MatmulNormProblem> Engine::plan(const MatmulNormProblem& /*problem*/, comm::Communicator* communicator) {
  return {*this, 0,
          [this, communicator](const MatmulNormProblem& problem) { matmul_norm(context_, problem, communicator); }};
}

Engine::Plan<DecoderProblem> Engine::plan(const DecoderProblem& /*problem*/, comm::Communicator* communicator) {
  return {*this, 0,
          [this, communicator](const DecoderProblem& problem) { run_decoder(context_, problem, communicator); }};
}

Engine::Plan<HeadProblem> Engine::plan(const HeadProblem& /*problem*/) {
  return {*this, 0, [this](const HeadProblem& problem) { run_head(context_, problem); }};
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
