#include "cpu/matmul_plan.h"

#include <cassert>

namespace qfuse::cpu {
namespace {

// The rows that a product hands over are short runs far apart, which the hardware does not fetch ahead.
constexpr int64_t kRowsAhead = 8;

[[gnu::always_inline]] inline void fetch_to_write(const std::byte* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(start + offset, 1);
}

// An exchange's steps, with something to do around each chunk's way to the epilogue.
class BandSteps final : public exchange::Steps {
 public:
  using Around = FunctionRef<void(const Chunk& chunk, FunctionRef<void()> decode)>;

  BandSteps(exchange::Steps& steps, Around finishing) : steps_(steps), finishing_(finishing) {}

  void encode(const Chunk& chunk, Range kept, std::byte* wire) override { steps_.encode(chunk, kept, wire); }
  void sum(const Chunk& chunk, Range pieces, const comm::Inbox& parts, std::byte* wire) override {
    steps_.sum(chunk, pieces, parts, wire);
  }
  void decode(const exchange::Ownership& owners, const comm::Inbox& sums) override {
    finishing_(owners.chunk, [&] { steps_.decode(owners, sums); });
  }
  void sum_and_decode(const Chunk& chunk, const comm::Inbox& parts) override {
    finishing_(chunk, [&] { steps_.sum_and_decode(chunk, parts); });
  }

 private:
  exchange::Steps& steps_;
  Around finishing_;
};

}  // namespace

MatmulPlan::MatmulPlan(Context& context, const MatmulProblem& problem, comm::Communicator* communicator)
    : context_(&context),
      communicator_(communicator),
      call_(exchange::describe(problem)),
      kernel_(&kernel_for(context.kernels(), problem.product)),
      // An output without an address is a band, which is read again at once.
      epilogue_(context.kernels(), problem.epilogue,
                problem.epilogue.output ? problem.product.m * problem.product.n : 0) {
  const int ranks = communicator == nullptr ? 1 : communicator->size();
  assert(problem.exchange.has_value() == needs_exchange(call_.exchange, ranks));
  if (!problem.exchange) return;
  codec_ = codec_kernels(context.kernels(), *problem.exchange);
  if (ranks > 1) schedule_ = schedule_for(*problem.exchange, *communicator);
}

int64_t MatmulPlan::scratch_bytes(const ProductProblem& product) const {
  const bool chunked = schedule_ && schedule_->chunks().count() > 0;
  return Product::scratch_bytes(*context_, product, *kernel_, chunked ? schedule_->chunks()[0].rows.size() : product.m);
}

void MatmulPlan::operator()(const MatmulProblem& problem) const {
  run(
      problem, problem.product.m, [&](Range /*rows*/) -> const Epilogue& { return problem.epilogue; },
      [](Range /*rows*/) {});
}

int64_t MatmulPlan::band_rows(const ProductProblem& product) const {
  if (product.m == 0) return 0;
  return schedule_ ? schedule_->chunks()[0].rows.size() : even_length(product.m, kMaxMc);
}

void MatmulPlan::run_in_bands(const MatmulProblem& problem, const Matrix& band, TakeBand take) const {
  Epilogue epilogue = problem.epilogue;
  const auto aim = [&](Range rows) -> const Epilogue& {
    epilogue.output = band.from_row(-rows.begin);
    return epilogue;
  };
  run(problem, band_rows(problem.product), aim, take);
}

void MatmulPlan::run(const MatmulProblem& problem, int64_t band_rows, FunctionRef<const Epilogue&(Range)> aim,
                     TakeBand take) const {
  assert(exchange::describe(problem) == call_ && &kernel_for(context_->kernels(), problem.product) == kernel_);
  const auto alone = [&] {
    for (int64_t first = 0; first < problem.product.m; first += band_rows) {
      const Range rows = Range{first, problem.product.m}.slice(0, band_rows);
      run_alone(problem, aim(rows), rows);
      take(rows);
    }
  };
  if (communicator_ == nullptr) return alone();
  // Even a group of one runs the call, since it may have failed.
  communicator_->run(problem.exchange ? with_scales(call_, *problem.exchange) : call_, [&](comm::Call& call) {
    if (!problem.exchange || !schedule_) return alone();
    Product product(*context_, problem.product, *kernel_);
    const Codec codec(codec_, *problem.exchange);
    const auto encode_chunk = [&](const Chunk& chunk, Range /*kept*/, std::byte* wire) {
      encode(product, problem.addend, codec, chunk, wire, call);
    };
    const Receiver receiver{codec, epilogue_, aim({})};
    ExchangeSteps steps(*context_, call, receiver, encode_chunk);
    const auto finishing = [&](const Chunk& chunk, FunctionRef<void()> decode) {
      aim(chunk.rows);
      decode();
      if (chunk.columns.end == problem.product.n) take(chunk.rows);
    };
    BandSteps band_steps(steps, finishing);
    TransportChannel channel(*context_, call);
    schedule_->run(channel, band_steps);
  });
}

// Each run of the product goes to the output while it is in the cache, through any exchange's rounding.
void MatmulPlan::run_alone(const MatmulProblem& problem, const Epilogue& epilogue, Range rows) const {
  const Matrix& output = epilogue.output;
  const auto finish = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
    if (output.dense_rows() && row + kRowsAhead < rows.end)
      fetch_to_write(output.at(row + kRowsAhead, columns.begin), bytes_of(output.type(), columns.size()));
    auto& scratch = worker.sink_scratch<RunScratch>();
    const std::byte* const addend = problem.addend.read(row, columns, scratch.addend.data());
    if (!problem.exchange) return epilogue_.from_product(epilogue, row, columns, values, addend, scratch);
    const Codec codec(codec_, *problem.exchange);
    codec.encode(columns, values, addend, scratch.wire.data(), scratch);
    const std::array<const std::byte*, 1> runs{scratch.wire.data()};
    Receiver{codec, epilogue_, epilogue}.sum_and_decode(row, columns, runs, scratch);
  };
  Product(*context_, problem.product, *kernel_).compute(rows, {0, problem.product.n}, finish, [] {});
}

void MatmulPlan::encode(Product& product, const Matrix& addend, const Codec& codec, const Chunk& chunk, std::byte* wire,
                        comm::Call& call) {
  const int64_t piece_bytes = codec.piece_bytes();
  const auto encode_run = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
    const auto place = [&](int64_t of_row) { return wire + chunk.piece_at(of_row, columns.begin) * piece_bytes; };
    if (row + kRowsAhead < chunk.rows.end)
      fetch_to_write(place(row + kRowsAhead), columns.size() * piece_bytes / kPieceColumns);
    auto& scratch = worker.sink_scratch<RunScratch>();
    codec.encode(columns, values, addend.read(row, columns, scratch.addend.data()), place(row), scratch);
  };
  product.compute(chunk.rows, chunk.columns, encode_run, [&] { call.poll(); });
}

}  // namespace qfuse::cpu
