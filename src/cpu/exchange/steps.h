// What the CPU supplies to the schedules of exchange/: the arithmetic, on the context's threads, and a channel.
#pragma once

#include <span>

#include "comm/communicator.h"
#include "cpu/context.h"
#include "cpu/epilogue/epilogue.h"
#include "exchange/schedule.h"

namespace qfuse::cpu {

constexpr int64_t kMostRunPieces = kMostRunColumns / kPieceColumns;

// In rank order. Integers wrap, and max and min keep a NaN. For the integer types, and floats of 16 bits or more.
Combine* reduction_kernel(const Kernels& kernels, DataType type, Reduction reduction);

// Where the exchange's type is no layer float, only `combine` is there.
CodecKernels codec_kernels(const Kernels& kernels, const ExchangeProblem& problem);

exchange::Schedule schedule_for(const ExchangeProblem& problem, const comm::Communicator& communicator);
// Completes a call's description with the values of the exchange's scales.
comm::CallDescription with_scales(comm::CallDescription call, const ExchangeProblem& problem);

// An exchange's arithmetic on a run of pieces in one row, at most kMostRunPieces long.
class Codec {
 public:
  // The same run from each rank.
  using Runs = std::span<const std::byte* const>;

  Codec(const CodecKernels& kernels, const ExchangeProblem& problem) : kernels_(kernels), problem_(problem) {}

  [[nodiscard]] int64_t piece_bytes() const { return exchange::piece_bytes(problem_); }
  // If so, the wire holds the sum as it is, and there is nothing to decode.
  [[nodiscard]] bool plain() const { return problem_.kind == ExchangeKind::plain; }

  // From a rank's product and its addend, which is dense or null, to the wire.
  void encode(Range columns, const float* product, const std::byte* addend, std::byte* wire, RunScratch& scratch) const;
  // From every rank's run to the run of their sum.
  void combine(Range columns, Runs runs, std::byte* wire, RunScratch& scratch) const;
  // From the wire to the exchange's type.
  void decode(Range columns, const std::byte* wire, std::byte* sum, RunScratch& scratch) const;

 private:
  // The int8 exchange's scales for a run, made dense.
  WireScales scales_of(Range columns, RunScratch& scratch) const;

  const CodecKernels& kernels_;
  const ExchangeProblem& problem_;
};

// Takes sums from the wire to the epilogue, a run at a time.
struct Receiver {
  const Codec& codec;
  const EpiloguePlan& plan;
  const Epilogue& epilogue;

  // Each thread must call plan.finish_copies() after its last.
  void decode(int64_t row, Range columns, const std::byte* wire, RunScratch& scratch) const;
  // For a sum that need not travel.
  void sum_and_decode(int64_t row, Range columns, Codec::Runs runs, RunScratch& scratch) const;
};

class ExchangeSteps final : public exchange::Steps {
 public:
  // As exchange::Steps::encode.
  using Encode = FunctionRef<void(const Chunk& chunk, Range kept, std::byte* wire)>;

  // With `own_values`, a plain exchange's dense input, this rank's pieces are read from there and need no encoding.
  // Their sums then go to the output at once, so that writing overlaps with reading the other ranks' parts.
  ExchangeSteps(Context& context, const comm::Call& call, const Receiver& receiver, Encode encode,
                const Matrix* own_values = nullptr)
      : context_(context), call_(call), receiver_(receiver), encode_(encode), own_values_(own_values) {}

  void encode(const Chunk& chunk, Range kept, std::byte* wire) override { encode_(chunk, kept, wire); }
  void sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) override;
  void decode(const exchange::Ownership& owners, const comm::Inbox& sums) override;
  void sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) override;

 private:
  template <typename Visit>
  void for_each_received_run(const Chunk& chunk, Range pieces, const comm::Inbox& parts, const Visit& visit);

  Context& context_;
  const comm::Call& call_;
  const Receiver& receiver_;
  Encode encode_;
  const Matrix* own_values_;
  int64_t piece_bytes_ = receiver_.codec.piece_bytes();
};

// The transport's slots are the host's memory, so the kernels write and read them in place.
class TransportChannel final : public exchange::Channel {
 public:
  TransportChannel(Context& context, comm::Call& call)
      : Channel({call.rank(), call.size()}, /*overlaps=*/true), context_(context), call_(call) {}

  std::byte* acquire() override { return call_.acquire(); }
  void post(Parts parts) override;
  const comm::Inbox& receive() override { return call_.receive(); }
  void release() override { call_.release(); }
  void deliver(int64_t bytes, Places places) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;

 private:
  Context& context_;
  comm::Call& call_;
};

// Plans and runs one. It is in plans.cpp.
void all_reduce(Context& context, const AllReduceProblem& problem, comm::Communicator& communicator);

}  // namespace qfuse::cpu
