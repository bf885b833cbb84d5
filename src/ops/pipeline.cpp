#include "ops/pipeline.h"

namespace qfuse::ops {
namespace {

// Up to this much from all ranks together, a second wait costs more than having every rank do the whole sum.
constexpr int64_t kMostOneStepBytes = 128 * kKiB;

class Pipeline {
 public:
  Pipeline(cpu::Context& context, comm::Call& call, const Codec& codec, Produce produce, const Matrix& own_values)
      : context_(context), call_(call), codec_(codec), produce_(produce), own_values_(own_values) {}

  void run() {
    const ExchangeProblem& problem = codec_.problem();
    const Chunk whole{{0, problem.rows}, {0, problem.columns}};
    const int64_t pieces_per_part = call_.part_bytes() / piece_bytes_;
    if (whole.pieces().empty()) return;
    if (whole.pieces().size() <= std::min(pieces_per_part, kMostOneStepBytes / ranks_ / piece_bytes_)) {
      reduce_in_one_step(whole);
      return;
    }
    // While chunk i is computed, chunk i - 1 is on its way to its owners and chunk i - 2 on its way back.
    const ChunkPlan chunks(problem.rows, problem.columns, pieces_per_part * ranks_);
    for (int64_t i = 0; i < chunks.count() + 2; ++i) {
      if (i < chunks.count()) scatter(chunks[i]);
      if (i >= 1 && i <= chunks.count()) sum_own_pieces(chunks[i - 1]);
      if (i >= 2) gather(chunks[i - 2]);
    }
  }

 private:
  using Runs = std::span<const std::byte* const>;

  void reduce_in_one_step(const Chunk& whole) {
    produce_(whole, {}, call_.acquire());
    call_.post_to_all(whole.pieces().size() * piece_bytes_);
    for_each_received_run(whole, whole.pieces(), [&](Runs runs, int64_t /*offset*/, int64_t row, Range columns) {
      codec_.combine_to_output(runs, row, columns);
    });
  }

  void scatter(const Chunk& chunk) {
    produce_(chunk, own_values_ ? chunk.owned_by(call_.rank(), ranks_) : Range{}, call_.acquire());
    call_.post([&](int owner) {
      const Range pieces = chunk.owned_by(owner, ranks_);
      return Range{pieces.begin * piece_bytes_, pieces.end * piece_bytes_};
    });
  }

  void sum_own_pieces(const Chunk& chunk) {
    const Range own = chunk.owned_by(call_.rank(), ranks_);
    std::byte* const sums = call_.acquire();
    for_each_received_run(chunk, own, [&](Runs runs, int64_t offset, int64_t /*row*/, Range columns) {
      codec_.combine(runs, columns, sums + offset);
    });
    call_.post_to_all(own.size() * piece_bytes_);
  }

  void gather(const Chunk& chunk) {
    const comm::Inbox& sums = call_.receive();
    context_.run_over(chunk.pieces(), piece_bytes_, [&](Range share, const cpu::Worker& /*worker*/) {
      for (int owner = 0; owner < ranks_; ++owner) {
        const Range owned = chunk.owned_by(owner, ranks_);
        const Range common{std::max(owned.begin, share.begin), std::min(owned.end, share.end)};
        chunk.for_each_run(common, kMostRunPieces, [&](int64_t piece, int64_t row, Range columns) {
          codec_.decode(row, columns, sums[owner] + (piece - owned.begin) * piece_bytes_);
        });
      }
      codec_.finish_decoding();
    });
    call_.release();
  }

  // For a round in which every rank sent these pieces.
  template <typename Visit>
  void for_each_received_run(const Chunk& chunk, Range pieces, const Visit& visit) {
    const comm::Inbox& inbox = call_.receive();
    context_.run_over(pieces, piece_bytes_ * ranks_, [&](Range share, const cpu::Worker& /*worker*/) {
      chunk.for_each_run(share, kMostRunPieces, [&](int64_t piece, int64_t row, Range columns) {
        const int64_t offset = (piece - pieces.begin) * piece_bytes_;
        comm::Inbox runs;
        for (int rank = 0; rank < ranks_; ++rank) runs[rank] = inbox[rank] + offset;
        if (own_values_) runs[call_.rank()] = own_values_.at(row, columns.begin);
        visit(Runs(runs.data(), ranks_), offset, row, columns);
      });
    });
    call_.release();
  }

  cpu::Context& context_;
  comm::Call& call_;
  const Codec& codec_;
  Produce produce_;
  const Matrix& own_values_;
  int ranks_ = call_.size();
  int64_t piece_bytes_ = codec_.problem().piece_bytes();
};

}  // namespace

void reduce_in_chunks(cpu::Context& context, comm::Call& call, const Codec& codec, Produce produce,
                      const Matrix& own_values) {
  Pipeline(context, call, codec, produce, own_values).run();
}

}  // namespace qfuse::ops
