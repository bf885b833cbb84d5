#include "exchange/row_schedule.h"

#include <bit>
#include <cassert>

namespace qfuse::exchange {

int64_t code_piece_bytes(const QuantizedMatrix& result) {
  return bytes_of(result.codes.type(), kPieceColumns) +
         bytes_of(result.scales.values.type(), result.scales.groups_of({0, kPieceColumns}).size());
}

// The rounds that are under way, oldest first.
class RowSchedule::Rounds {
 public:
  Rounds(const RowSchedule& schedule, Channel& channel, RowSteps& steps)
      : schedule_(schedule), channel_(channel), steps_(steps) {}

  void run() {
    const Range columns{0, schedule_.columns_};
    const int64_t bands = ceil_div(schedule_.rows_, schedule_.band_rows());
    for (int64_t band = 0; band < bands; ++band) {
      for (int64_t index = 0; index * schedule_.width_ < columns.end; ++index) {
        scatter(band, columns.slice(index, schedule_.width_));
        while (open_scatters_ > 1) finish_oldest();
        send_codes();
      }
    }
    while (finished_ < posted_) {
      finish_oldest();
      send_codes();
    }
  }

 private:
  struct Round {
    bool of_codes;
    int64_t band;
    Chunk part;  // its rows count from an owner's first in the band
  };

  // An owner may have fewer rows than the others.
  [[nodiscard]] Chunk chunk_of(const Round& round, int owner) const {
    const Range rows = schedule_.rows_in(round.band, owner);
    return {
        {std::min(rows.begin + round.part.rows.begin, rows.end), std::min(rows.begin + round.part.rows.end, rows.end)},
        round.part.columns};
  }

  std::byte* begin(const Round& round) {
    while (posted_ - finished_ == comm::kMostOpenRounds) finish_oldest();
    open_.at(posted_++ % comm::kMostOpenRounds) = round;
    return channel_.acquire();
  }

  void scatter(int64_t band, Range columns) {
    const Chunk places{schedule_.places_in(band), columns};
    steps_.encode(places, begin({false, band, {{0, schedule_.slice_}, columns}}));
    ++open_scatters_;
    const int64_t row_bytes = places.pieces_per_row() * schedule_.piece_bytes_;
    channel_.post([&](int /*sender*/, int owner) {
      const Range rows = rows_owned_by(owner, channel_.size(), places.rows.size());
      return Range{rows.begin * row_bytes, rows.end * row_bytes};
    });
  }

  void send_codes() {
    for (; sent_bands_ < whole_bands_; ++sent_bands_) {
      const Chunks parts(schedule_.rows_in(sent_bands_, 0).size(), schedule_.columns_,
                         schedule_.part_bytes_ / schedule_.code_piece_bytes_);
      for (int64_t index = 0; index < parts.count(); ++index) {
        const Round round{true, sent_bands_, parts[index]};
        steps_.write_codes(chunk_of(round, channel_.rank()), begin(round));
        channel_.post([&](int owner, int receiver) {
          return Range{0, owner == receiver ? 0 : chunk_of(round, owner).pieces().size() * schedule_.code_piece_bytes_};
        });
      }
    }
  }

  void finish_oldest() {
    const Round round = open_.at(finished_++ % comm::kMostOpenRounds);
    const comm::Inbox& parts = channel_.receive();
    if (round.of_codes) {
      for (int owner = 0; owner < channel_.size(); ++owner) {
        if (owner != channel_.rank()) steps_.read_codes(chunk_of(round, owner), parts[owner]);
      }
      return channel_.release();
    }
    const Chunk own = chunk_of(round, channel_.rank());
    steps_.sum(own, parts);
    channel_.release();
    --open_scatters_;
    if (own.columns.end < schedule_.columns_) return;
    steps_.normalize(own.rows, nullptr);
    ++whole_bands_;
  }

  const RowSchedule& schedule_;
  Channel& channel_;
  RowSteps& steps_;
  std::array<Round, comm::kMostOpenRounds> open_{};
  int64_t posted_ = 0;
  int64_t finished_ = 0;
  int open_scatters_ = 0;
  int64_t whole_bands_ = 0;
  int64_t sent_bands_ = 0;
};

RowSchedule::RowSchedule(const MatmulNormProblem& problem, const ExchangeProblem& sum, int ranks, int64_t part_bytes)
    : rows_(sum.rows),
      columns_(sum.columns),
      ranks_(ranks),
      piece_bytes_(piece_bytes(sum)),
      code_piece_bytes_(code_piece_bytes(problem.norm.outputs[0].result)),
      residual_row_bytes_(problem.has_residual ? bytes_of(sum.type, columns_) : 0),
      part_bytes_(part_bytes) {
  assert(rows_ > 0 && columns_ > 0);
  const int64_t part_pieces = part_bytes / piece_bytes_;
  const int64_t per_row = ceil_div(columns_, kPieceColumns);
  const int64_t most_own = ceil_div(rows_, ranks);
  in_one_step_ = Schedule(sum, ranks, part_pieces * ranks).in_one_step() &&
                 rows_ * per_row * piece_bytes_ + most_own * residual_row_bytes_ <= part_bytes;
  const int64_t good = std::max(ceil_div(kGoodChunkRows, ranks), part_pieces / per_row);
  slice_ = in_one_step_ ? most_own : even_length(most_own, std::min(good, part_pieces));
  width_ = even_length(per_row, part_pieces / slice_) * kPieceColumns;
}

// Every band but the last is full, and the last is shared out as all rows are.
Range RowSchedule::rows_in(int64_t band, int owner) const {
  const int64_t first = rows_owned_by(owner, ranks_, rows_).begin + band * slice_;
  return {first, first + rows_owned_by(owner, ranks_, places_in(band).size()).size()};
}

int64_t RowSchedule::row_at(int64_t place) const {
  const int64_t band = place / (slice_ * ranks_);
  const Range places = places_in(band);
  const int64_t within = place - places.begin;
  const int64_t least = places.size() / ranks_;
  const int64_t longer = places.size() % ranks_;
  const auto owner = static_cast<int>(within < longer * (least + 1) ? within / (least + 1) : (within - longer) / least);
  return rows_in(band, owner).begin + within - rows_owned_by(owner, ranks_, places.size()).begin;
}

void RowSchedule::run(Channel& channel, RowSteps& steps) const {
  assert(channel.size() == ranks_ && channel.overlaps());
  in_one_step_ ? run_in_one_step(channel, steps) : Rounds(*this, channel, steps).run();
}

void RowSchedule::run_in_one_step(Channel& channel, RowSteps& steps) const {
  const Chunk whole{{0, rows_}, {0, columns_}};
  const int64_t bytes = whole.pieces().size() * piece_bytes_;
  std::byte* const wire = channel.acquire();
  steps.encode(whole, wire);
  if (residual_row_bytes_ > 0) steps.write_residual(wire + bytes);
  channel.post([&](int sender, int /*receiver*/) {
    return Range{0, bytes + rows_in(0, sender).size() * residual_row_bytes_};
  });
  const comm::Inbox& parts = channel.receive();
  steps.sum(whole, parts);
  for (int owner = 0; owner < ranks_; ++owner)
    steps.normalize(rows_in(0, owner), owner == channel.rank() ? nullptr : parts[owner] + bytes);
  channel.release();
}

comm::CallDescription describe(const MatmulNormProblem& problem) {
  const QuantizedMatrix& result = problem.norm.outputs[0].result;
  comm::CallDescription call = describe(problem.matmul);
  call.operation = comm::Operation::matmul_norm;
  call.norm = {.epsilon_bits = std::bit_cast<uint32_t>(problem.norm.epsilon),
               .group_depth = static_cast<uint16_t>(result.scales.format.depth),
               .codes = result.codes.type(),
               .scales = result.scales.values.type(),
               .rounds_up = result.ceil,
               .rotated = result.rotated,
               .subtracts_mean = problem.norm.subtract_mean,
               .has_residual = problem.has_residual};
  return call;
}

}  // namespace qfuse::exchange
