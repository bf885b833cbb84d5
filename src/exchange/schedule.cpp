#include "exchange/schedule.h"

#include <cassert>
#include <cstring>

#include "core/hash.h"

namespace qfuse::exchange {
namespace {

// Up to this much from all ranks together, a second wait costs more than having every rank do the whole sum.
constexpr int64_t kMostOneStepBytes = 128 * kKiB;

}  // namespace

Chunks::Chunks(int64_t rows, int64_t columns, int64_t most_pieces)
    : whole_{{0, rows}, {0, columns}}, height_(rows), width_(columns), count_(whole_.pieces().empty() ? 0 : 1) {
  if (whole_.pieces().size() <= most_pieces) return;
  assert(most_pieces > 0);
  const int64_t per_row = whole_.pieces_per_row();
  height_ = even_length(rows, std::min(std::max(kGoodChunkRows, most_pieces / per_row), most_pieces));
  width_ = even_length(per_row, most_pieces / height_) * kPieceColumns;
  across_ = ceil_div(columns, width_);
  count_ = ceil_div(rows, height_) * across_;
}

Chunk Chunks::operator[](int64_t index) const {
  assert(index >= 0 && index < count_);
  return {whole_.rows.slice(index / across_, height_), whole_.columns.slice(index % across_, width_)};
}

Schedule::Schedule(const ExchangeProblem& problem, int ranks, int64_t most_pieces)
    : chunks_(problem.rows, problem.columns, most_pieces), piece_bytes_(piece_bytes(problem)), ranks_(ranks) {
  const int64_t received = chunks_.count() == 1 ? chunks_[0].pieces().size() * ranks : 0;
  in_one_step_ = received > 0 && received <= most_pieces && received * piece_bytes_ <= kMostOneStepBytes;
}

int64_t Schedule::slot_bytes() const { return chunks_.count() == 0 ? 0 : bytes_in(chunks_[0].pieces()).size(); }

int64_t Schedule::inbox_bytes() const {
  if (chunks_.count() == 0) return 0;
  // Rank 0 owns the most.
  return ranks_ * (in_one_step_ ? slot_bytes() : bytes_in(owners_of(0).pieces_of(0)).size());
}

void Schedule::run(Channel& channel, Steps& steps) const {
  assert(channel.size() == ranks_);
  if (in_one_step_) return run_in_one_step(channel, steps);
  // With overlap, while chunk i is computed, chunk i - 1 is on its way to its owners and chunk i - 2 on its way back.
  const int64_t lag = channel.overlaps() ? 1 : 0;
  const auto exists = [&](int64_t chunk) { return chunk >= 0 && chunk < chunks_.count(); };
  for (int64_t i = 0; i < chunks_.count() + 2 * lag; ++i) {
    if (exists(i)) scatter(channel, steps, owners_of(i));
    if (exists(i - lag)) sum_own_pieces(channel, steps, owners_of(i - lag));
    if (!exists(i - 2 * lag)) continue;
    steps.decode(owners_of(i - 2 * lag), channel.receive());
    channel.release();
  }
}

void Schedule::run_in_one_step(Channel& channel, Steps& steps) const {
  const Chunk whole = chunks_[0];
  const Range bytes = bytes_in(whole.pieces());
  steps.encode(whole, {}, channel.acquire());
  channel.post([&](int /*sender*/, int /*receiver*/) { return bytes; });
  steps.sum_and_decode(whole, channel.receive());
  channel.release();
}

void Schedule::scatter(Channel& channel, Steps& steps, const Ownership& owners) const {
  steps.encode(owners.chunk, owners.pieces_of(channel.rank()), channel.acquire());
  channel.post([&](int /*sender*/, int owner) { return bytes_in(owners.pieces_of(owner)); });
}

void Schedule::sum_own_pieces(Channel& channel, Steps& steps, const Ownership& owners) const {
  std::byte* const sums = channel.acquire();
  steps.sum(owners.chunk, owners.pieces_of(channel.rank()), channel.receive(), sums);
  channel.release();
  channel.post([&](int owner, int /*receiver*/) { return Range{0, bytes_in(owners.pieces_of(owner)).size()}; });
}

comm::CallDescription describe(const MatmulProblem& problem) {
  return {.operation = comm::Operation::matmul,
          .type = problem.epilogue.output.type(),
          .exchange = problem.exchange ? problem.exchange->kind : ExchangeKind::plain,
          .rows = problem.product.m,
          .columns = problem.product.n};
}

comm::CallDescription describe(const AllReduceProblem& problem) {
  return {.operation = comm::Operation::all_reduce,
          .type = problem.exchange.type,
          .exchange = problem.exchange.kind,
          .reduction = problem.exchange.reduction,
          .rows = problem.given_rows,
          .columns = problem.given_columns};
}

uint64_t hash_of_scales(const ExchangeProblem& problem) {
  if (problem.kind != ExchangeKind::int8) return 0;
  // Each scale has a chain of its own, so that the multiplications overlap.
  uint64_t partial = kEmptyHash;
  uint64_t sum = kEmptyHash;
  const auto include = [&](auto bits) {
    assert(sizeof bits == bytes_of(problem.type));
    for (int64_t column = 0; column < problem.columns; ++column) {
      std::memcpy(&bits, problem.partial_scales.at(0, column), sizeof bits);
      partial = hash_word(bits, partial);
      std::memcpy(&bits, problem.sum_scales.at(0, column), sizeof bits);
      sum = hash_word(bits, sum);
    }
  };
  problem.type == DataType::float32 ? include(uint32_t{}) : include(uint16_t{});
  return hash_word(sum, hash_word(partial, kEmptyHash));
}

}  // namespace qfuse::exchange
