// What a GPU supplies to the schedule of exchange/: each step is a kernel or a copy, queued on the stream. Both kinds
// of steps count on what Link promises, that the parts of a round lie one after the other.
#pragma once

#include <cassert>

#include "cuda/driver.h"
#include "exchange/schedule.h"

namespace qfuse::cuda {

// Queues the work that makes a rank's partial result for a chunk, which lasts until the next call.
using Produce = FunctionRef<Partial(const Chunk&)>;

// For sums of layer floats, with any exchange.
class CodecSteps final : public exchange::Steps {
 public:
  // `sums` has room for a chunk's wire. It may be null unless sum_and_decode() is called.
  CodecSteps(Queue& queue, const ExchangeProblem& problem, const Epilogue& epilogue, int ranks, Produce produce,
             std::byte* sums)
      : queue_(queue), codec_{problem}, epilogue_(epilogue), ranks_(ranks), produce_(produce), sums_(sums) {}

  void encode(const Chunk& chunk, Range /*kept*/, std::byte* wire) override {
    queue_.launch(EncodeJob{codec_, produce_(chunk), chunk, wire});
  }

  void sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) override {
    assert(parts[ranks_ - 1] == parts[0] + (ranks_ - 1) * pieces.size() * codec_.piece_bytes());
    queue_.launch(SumJob{codec_, chunk, pieces, ranks_, parts[0], wire});
  }

  void decode(const exchange::Ownership& owners, const comm::Inbox& sums) override {
    queue_.launch(DecodeJob{codec_, epilogue_, owners.chunk, sums[0]});
  }

  void sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) override {
    assert(sums_ != nullptr);
    sum(chunk, chunk.pieces(), parts, sums_);
    decode({chunk, 1}, {sums_});
  }

 private:
  Queue& queue_;
  Codec codec_;
  const Epilogue& epilogue_;
  int ranks_;
  Produce produce_;
  std::byte* sums_;
};

// For the plain exchange's other types and reductions. They come as one dense row without terms, so a chunk's wire is
// a copy of its elements.
class ReductionSteps final : public exchange::Steps {
 public:
  ReductionSteps(Queue& queue, const AllReduceProblem& problem, int ranks)
      : queue_(queue), problem_(problem), ranks_(ranks) {
    assert(problem.exchange.kind == ExchangeKind::plain && problem.exchange.rows == 1);
    assert(problem.input.dense_rows() && problem.epilogue.output.dense_rows() && !problem.epilogue.has_terms());
  }

  void encode(const Chunk& chunk, Range /*kept*/, std::byte* wire) override {
    queue_.copy(wire, problem_.input.at(0, chunk.columns.begin), bytes_in(chunk));
  }

  void sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) override {
    const int64_t end = std::min(pieces.end * kPieceColumns, chunk.columns.size());
    const int64_t count = std::max<int64_t>(end - pieces.begin * kPieceColumns, 0);
    queue_.launch(ReduceJob{problem_.exchange.type, problem_.exchange.reduction, count, ranks_, parts[0],
                            pieces.size() * kPieceColumns, wire});
  }

  void decode(const exchange::Ownership& owners, const comm::Inbox& sums) override {
    queue_.copy(output_of(owners.chunk), sums[0], bytes_in(owners.chunk));
  }

  void sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) override {
    sum(chunk, chunk.pieces(), parts, output_of(chunk));
  }

 private:
  [[nodiscard]] int64_t bytes_in(const Chunk& chunk) const {
    return bytes_of(problem_.exchange.type, chunk.columns.size());
  }
  [[nodiscard]] std::byte* output_of(const Chunk& chunk) const {
    return problem_.epilogue.output.at(0, chunk.columns.begin);
  }

  Queue& queue_;
  const AllReduceProblem& problem_;
  int ranks_;
};

}  // namespace qfuse::cuda
