#include "cpu/fused/matmul_norm.h"

#include <cstring>

#include "cpu/matmul_plan.h"
#include "cpu/norm/norm.h"
#include "exchange/row_schedule.h"

namespace qfuse::cpu {
namespace {

// The norm of some rows of a problem. `sums`, `residual` and `total` start with the first of them.
void normalize_band(Context& context, const NormProblem& whole, Range rows, const Matrix& sums, const Matrix& residual,
                    const Matrix& total) {
  if (rows.empty()) return;
  NormProblem band = whole;
  band.rows = rows.size();
  band.x1 = residual;
  band.x2 = sums;
  band.sum = total;
  band.outputs[0].result = whole.outputs[0].result.from_row(rows.begin);
  add_norm_quant(context, band);
}

Matrix room_for_sums(Context& context, const NormProblem& norm, int64_t rows) {
  const DataType type = norm.x2.type();
  return Matrix::of_rows(context.intermediate_scratch(bytes_of(type, rows * norm.width)), type, norm.width);
}

class SplitRows final : public exchange::RowSteps {
 public:
  SplitRows(Context& context, const MatmulNormProblem& problem, const ExchangeProblem& sum, const MatmulPlan& plan,
            const exchange::RowSchedule& schedule, comm::Call& call)
      : context_(context),
        problem_(problem),
        plan_(plan),
        call_(call),
        codec_(plan.codec(), sum),
        row_at_{&schedule},
        sums_(room_for_sums(context, problem.norm, schedule.kept_rows())) {}

  void encode(const Chunk& places, std::byte* wire) override {
    MatmulPlan::encode(product_, {}, codec_, places, wire, call_);
  }

  void sum(const Chunk& chunk, const comm::Inbox& parts) override {
    if (chunk.rows.empty()) return;
    epilogue_.output = sums_.from_row(-chunk.rows.begin);
    const auto encodes_nothing = [](const Chunk& /*chunk*/, Range /*kept*/, std::byte* /*wire*/) {};
    ExchangeSteps(context_, call_, {codec_, plan_.epilogue(), epilogue_}, encodes_nothing).sum_and_decode(chunk, parts);
  }

  void normalize(Range rows, const std::byte* others_residual) override {
    const Matrix sums = epilogue_.output.from_row(rows.begin);
    if (others_residual == nullptr) {
      const int64_t first = rows.begin - own_.begin;
      return normalize_band(context_, norm_, rows, sums, norm_.x1.from_row(first), norm_.sum.from_row(first));
    }
    normalize_band(context_, norm_, rows, sums,
                   problem_.has_residual ? Matrix::of_rows(others_residual, sums.type(), norm_.width) : Matrix(), {});
  }

  void write_codes(const Chunk& chunk, std::byte* wire) override {
    for_each_run(chunk, [=](const Matrix& source, int64_t row, Range columns, int64_t offset, std::byte* /*spare*/) {
      copy_out(source, row, columns, wire + offset);
    });
  }

  void read_codes(const Chunk& chunk, const std::byte* wire) override {
    for_each_run(chunk, [=](const Matrix& target, int64_t row, Range columns, int64_t offset, std::byte* spare) {
      target.write(row, columns, spare, [&](std::byte* dense) {
        std::memcpy(dense, wire + offset, bytes_of(target.type(), columns.size()));
      });
    });
    if (!result_.padded || chunk.columns.end < norm_.width) return;
    for (int64_t row = chunk.rows.begin; row < chunk.rows.end; ++row)
      *result_.scales.values.at(row, result_.scales.groups_of(chunk.columns).end) = std::byte{0};
  }

  void write_residual(std::byte* wire) override {
    for (int64_t row = 0; row < own_.size(); ++row)
      copy_out(norm_.x1, row, {0, norm_.width}, wire + bytes_of(norm_.x1.type(), row * norm_.width));
  }

 private:
  struct RowAt {
    const exchange::RowSchedule* schedule;
    int64_t operator()(int64_t place) const { return schedule->row_at(place); }
  };

  static void copy_out(const Matrix& source, int64_t row, Range columns, std::byte* place) {
    const std::byte* const dense = source.read(row, columns, place);
    if (dense != place) std::memcpy(place, dense, bytes_of(source.type(), columns.size()));
  }

  // On the wire a run of a row is its codes and then its scales. Calls `copy(matrix, row, columns, offset, spare)`.
  template <typename Copy>
  void for_each_run(const Chunk& chunk, const Copy& copy) {
    if (chunk.rows.empty()) return;
    const int64_t piece_bytes = exchange::code_piece_bytes(result_);
    context_.run_over(chunk.rows, chunk.pieces_per_row() * piece_bytes, [&](Range rows, const Worker& worker) {
      std::byte* const spare = worker.sink_scratch<RunScratch>().wire.data();
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t run = 0; run * kMostRunColumns < chunk.columns.size(); ++run) {
          const Range columns = chunk.columns.slice(run, kMostRunColumns);
          const int64_t offset = chunk.piece_at(row, columns.begin) * piece_bytes;
          copy(result_.codes, row, columns, offset, spare);
          copy(result_.scales.values, row, result_.scales.groups_of(columns),
               offset + bytes_of(result_.codes.type(), columns.size()), spare);
        }
      }
    });
  }

  Context& context_;
  const MatmulNormProblem& problem_;
  const NormProblem& norm_ = problem_.norm;
  const QuantizedMatrix& result_ = norm_.outputs[0].result;
  const MatmulPlan& plan_;
  comm::Call& call_;
  Range own_ = rows_owned_by(call_.rank(), call_.size(), norm_.rows);
  Codec codec_;
  RowAt row_at_;
  RowOrder order_{row_at_};
  Product product_{context_, problem_.matmul.product, plan_.kernel(), &order_};
  Matrix sums_;
  Epilogue epilogue_ = problem_.matmul.epilogue;
};

void run_split(Context& context, const MatmulNormProblem& problem, const ExchangeProblem& sum, const MatmulPlan& plan,
               comm::Communicator& communicator) {
  communicator.run(with_scales(exchange::describe(problem), sum), [&](comm::Call& call) {
    if (sum.rows == 0) return;
    const exchange::RowSchedule schedule(problem, sum, communicator.size(), communicator.part_bytes());
    SplitRows steps(context, problem, sum, plan, schedule, call);
    TransportChannel channel(context, call);
    schedule.run(channel, steps);
  });
}

}  // namespace

void matmul_norm(Context& context, const MatmulNormProblem& problem, comm::Communicator* communicator) {
  const MatmulPlan plan(context, problem.matmul, communicator);
  if (problem.split_rows && problem.matmul.exchange && communicator != nullptr && communicator->size() > 1)
    return run_split(context, problem, *problem.matmul.exchange, plan, *communicator);
  const NormProblem& norm = problem.norm;
  const Matrix sums = room_for_sums(context, norm, plan.band_rows(problem.matmul.product));
  plan.run_in_bands(problem.matmul, sums, [&](Range rows) {
    normalize_band(context, norm, rows, sums, norm.x1.from_row(rows.begin), norm.sum.from_row(rows.begin));
  });
}

}  // namespace qfuse::cpu
