// The exchange in which each rank owns whole rows, so that it can normalize and quantize them and send back codes.
//
//   reduce-scatter    every rank encodes its partial result, and sends each row to its owner
//   the owner's step  the owner adds up the ranks' values in rank order, and makes codes and scales from whole rows
//   all-gather        every rank gets every owner's codes and scales
//
// A rank's rows are neighbours, but all links should be busy all the time. So the rows are taken in bands, each of
// which has a slice of every owner's, and a place is a row's number in that order:
//
//   rows     | a0 a1 a2 a3 a4 | b0 b1 b2 b3 |          for two ranks, a and b
//   places   | a0 a1 b0 b1 | a2 a3 b2 b3 | a4 |        in three bands
//
// A band travels as chunks of columns, each while the next is computed. Its codes leave once it is whole.
//
// A small result takes one round: every rank sends all of it to everyone, and with it its own rows of the residual,
// which the others may lack. The bits are the same.
#pragma once

#include "exchange/schedule.h"
#include "problem/fused.h"

namespace qfuse::exchange {

// What a piece's codes and then its scales take on their way back.
int64_t code_piece_bytes(const QuantizedMatrix& result);

// One call's arithmetic. Rows are numbered as in the whole result.
class RowSteps {
 public:
  RowSteps(const RowSteps&) = delete;
  RowSteps& operator=(const RowSteps&) = delete;

  // Puts this rank's partial result on the wire. The chunk's rows are places.
  virtual void encode(const Chunk& places, std::byte* wire) = 0;
  // Adds up the parts, and keeps the sums. They replace those of any other rows.
  virtual void sum(const Chunk& chunk, const comm::Inbox& parts) = 0;
  // Makes the codes of an owner's rows, whose sums are kept. Another rank's come with their dense residual.
  virtual void normalize(Range rows, const std::byte* others_residual) = 0;

  virtual void write_codes(const Chunk& chunk, std::byte* wire) = 0;
  virtual void read_codes(const Chunk& chunk, const std::byte* wire) = 0;
  // This rank's rows, dense.
  virtual void write_residual(std::byte* wire) = 0;

 protected:
  RowSteps() = default;
  ~RowSteps() = default;
};

// It keeps no address, and depends only on values that all ranks have compared or share.
class RowSchedule {
 public:
  // For a result that has rows. Each of a slot's parts has room for `part_bytes`.
  RowSchedule(const MatmulNormProblem& problem, const ExchangeProblem& sum, int ranks, int64_t part_bytes);

  [[nodiscard]] bool in_one_step() const { return in_one_step_; }
  // The most rows that are encoded together, and the most whose sums must be kept.
  [[nodiscard]] int64_t band_rows() const { return std::min(rows_, slice_ * ranks_); }
  [[nodiscard]] int64_t kept_rows() const { return in_one_step_ ? rows_ : slice_; }
  [[nodiscard]] int64_t row_at(int64_t place) const;

  void run(Channel& channel, RowSteps& steps) const;

 private:
  class Rounds;

  [[nodiscard]] Range places_in(int64_t band) const { return Range{0, rows_}.slice(band, slice_ * ranks_); }
  [[nodiscard]] Range rows_in(int64_t band, int owner) const;

  void run_in_one_step(Channel& channel, RowSteps& steps) const;

  int64_t rows_;
  int64_t columns_;
  int ranks_;
  int64_t piece_bytes_;
  int64_t code_piece_bytes_;
  int64_t residual_row_bytes_;
  int64_t part_bytes_;
  bool in_one_step_;
  int64_t slice_;  // an owner's rows in a band
  int64_t width_;  // of a chunk
};

// What the ranks must agree on when they split the rows.
comm::CallDescription describe(const MatmulNormProblem& problem);

}  // namespace qfuse::exchange
