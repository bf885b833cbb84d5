// The all-reduce that every exchange follows, on every back end.
//
// A result is cut into chunks that fit a channel's slot, and each chunk takes two rounds:
//
//   reduce-scatter    every rank encodes its partial result, and sends each piece to its owner
//   the owner's step  the owner adds up the ranks' values in rank order, and encodes the sum
//   all-gather        every rank gets every owner's sums, and decodes them for the epilogue
//
// A small result takes one round: every rank sends all of it to everyone, and does every owner's step itself. The bits
// are the same. The schedule only orders this work. A back end supplies the arithmetic as Steps, and a Channel.
#pragma once

#include "comm/call_description.h"
#include "exchange/channel.h"
#include "exchange/wire.h"
#include "problem/matmul.h"

namespace qfuse::exchange {

// Each chunk's rows read all the weights, so there should be enough of them to repay that.
constexpr int64_t kGoodChunkRows = 512;

// A result as chunks of at most `most_pieces`. They go across some rows and then on to the next, so that a product
// prepares those rows' activations once. The first is the largest, and an empty result has none.
class Chunks {
 public:
  Chunks(int64_t rows, int64_t columns, int64_t most_pieces);

  [[nodiscard]] int64_t count() const { return count_; }
  Chunk operator[](int64_t index) const;

 private:
  Chunk whole_;
  int64_t height_;
  int64_t width_;
  int64_t across_ = 1;
  int64_t count_;
};

// One call's arithmetic. Like a channel's work, it may only be queued. A chunk's output is written only after it has
// been encoded, so an input may be the output.
class Steps {
 public:
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;

  // Puts this rank's partial result for a chunk on the wire. No other rank reads the pieces in `kept`, so they may be
  // left out if sum() can find them elsewhere.
  virtual void encode(const Chunk& chunk, Range kept, std::byte* wire) = 0;
  // The owner's step. Each part holds one rank's values of these pieces, and their sums go to the start of `wire`.
  virtual void sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) = 0;
  // Each part holds the sums that one rank owns. They go to the epilogue.
  virtual void decode(const Ownership& owners, const comm::Inbox& sums) = 0;
  // Those two steps for all of a chunk, whose sums need not travel.
  virtual void sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) = 0;

 protected:
  Steps() = default;
  ~Steps() = default;
};

// It keeps no address, and depends only on values that all ranks have compared or share.
class Schedule {
 public:
  // A slot has room for `most_pieces`.
  Schedule(const ExchangeProblem& problem, int ranks, int64_t most_pieces);

  [[nodiscard]] const Chunks& chunks() const { return chunks_; }
  [[nodiscard]] bool in_one_step() const { return in_one_step_; }
  // The most that a rank posts in a round, and the most that it receives in one.
  [[nodiscard]] int64_t slot_bytes() const;
  [[nodiscard]] int64_t inbox_bytes() const;

  void run(Channel& channel, Steps& steps) const;

 private:
  [[nodiscard]] Range bytes_in(Range pieces) const { return {pieces.begin * piece_bytes_, pieces.end * piece_bytes_}; }
  [[nodiscard]] Ownership owners_of(int64_t chunk) const { return {chunks_[chunk], ranks_}; }

  void run_in_one_step(Channel& channel, Steps& steps) const;
  void scatter(Channel& channel, Steps& steps, const Ownership& owners) const;
  void sum_own_pieces(Channel& channel, Steps& steps, const Ownership& owners) const;

  Chunks chunks_;
  int64_t piece_bytes_;
  int ranks_;
  bool in_one_step_;
};

// What the ranks must agree on, as far as types and shapes tell.
comm::CallDescription describe(const MatmulProblem& problem);
comm::CallDescription describe(const AllReduceProblem& problem);

// The rest: the values of the int8 exchange's scales, which the host must be able to read. 0 for other exchanges.
uint64_t hash_of_scales(const ExchangeProblem& problem);

}  // namespace qfuse::exchange
