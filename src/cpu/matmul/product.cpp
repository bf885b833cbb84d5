#include "cpu/matmul/product.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"
#include "cpu/matmul/mx_scales.h"

namespace qfuse::cpu {
namespace {

// In words. It keeps the rows of a tile's totals out of the same cache sets.
constexpr int64_t kTotalsGap = 16;

// Sets a thread up for a kernel, for as long as it lives.
class KernelScope {
 public:
  explicit KernelScope(const MatmulKernel& kernel) : leave_(kernel.leave) {
    if (kernel.enter != nullptr) kernel.enter();
  }
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;
  ~KernelScope() {
    if (leave_ != nullptr) leave_();
  }

 private:
  void (*leave_)();
};

// More rows would be pushed out of the cache before the last of them were used.
int64_t most_pass_rows(const PackedActivations& activations) { return std::min(activations.most_rows(), 2 * kMaxMc); }

}  // namespace

struct ProductScratch {
  PanelScratch panel;
  ScratchArray<uint32_t, kMaxNc> bias;
  ScratchArray<float, kMaxNc> column_scales;
  ScratchArray<uint32_t, kMaxTileElements + kMaxMc * kTotalsGap> totals;
  ScratchArray<float, kMaxMc * kMaxNr> group_sums;
};

// At most mc rows by some columns, on one thread.
class Product::Task {
 public:
  Task(const Product& product, const Blocking& blocking, const Worker& worker, Range rows, Sink sink, Poll poll)
      : product_(product), blocking_(blocking), worker_(worker), rows_(rows), sink_(sink), poll_(poll) {}

  void run(Range columns) {
    const KernelScope scope(kernel_);
    const bool gemv = rows_.size() <= kernel_.gemv_rows && rows_ == activations_.rows() && weights_.suit_gemv();
    const int64_t cut = columns.begin + (gemv ? columns.size() / kColumnStep * kColumnStep : 0);
    run_gemv({columns.begin, cut});
    run_windows({cut, columns.end});
  }

 private:
  void run_gemv(Range columns) {
    for (int64_t index = 0; index * blocking_.nc < columns.size(); ++index) {
      const Range tile = columns.slice(index, blocking_.nc);
      kernel_.gemv({.rows = rows_.size(),
                    .depth = problem_.k,
                    .columns = tile.size(),
                    .x = activations_.at(rows_.begin, 0).codes,
                    .weights = weights_.for_gemv(tile.begin),
                    .totals = {scratch_.totals.data(), totals_stride_, true}});
      finish(tile);
      poll();
    }
  }

  // The loops over tiles, strips and windows are one here, so that each window knows the next.
  void run_windows(Range columns) {
    const int64_t per_strip = ceil_div(problem_.k, blocking_.kw);
    const int64_t windows = ceil_div(columns.size(), blocking_.ns) * per_strip;
    const auto strip_at = [&](int64_t index) { return columns.slice(index / per_strip, blocking_.ns); };
    const auto depths_at = [&](int64_t index) { return Range{0, problem_.k}.slice(index % per_strip, blocking_.kw); };
    for (int64_t index = 0; index < windows; ++index) {
      ahead_ = Prefetcher();
      if (index + 1 < windows) prefetch(strip_at(index + 1), depths_at(index + 1));
      const Range strip = strip_at(index);
      const Range depths = depths_at(index);
      const Range tile = columns.slice((strip.begin - columns.begin) / blocking_.nc, blocking_.nc);
      uint32_t* const totals = &scratch_.totals[strip.begin - tile.begin];
      const int64_t reached = blocking_.whole_windows ? add_in_one_job(strip, depths, totals) : depths.begin;
      add_in_steps(strip, {reached, depths.end}, totals);
      if (depths.end == problem_.k && strip.end == tile.end) finish(tile);
    }
  }

  void prefetch(Range strip, Range depths) {
    if (blocking_.prefetch_pace > 0) ahead_ = Prefetcher(weights_.runs_of(strip, depths), blocking_.prefetch_pace);
    // The kernels for groups fetch their scales as they go.
    if (product_.scaling_ == Scaling::mx) weights_.fetch_scales(strip, depths);
  }

  // Takes as much of a window as the kernel can read where it is, and returns the depth that it has reached.
  int64_t add_in_one_job(Range panel, Range window, uint32_t* totals) {
    const bool packed = weights_.order() == WeightOrder::packed;
    // The caller's weights have no padding, so their ragged edges are left over.
    const Range depths{window.begin, packed ? window.end : window.end / kBlockSide * kBlockSide};
    if (depths.empty() || (!packed && panel.size() < nr_)) return window.begin;
    const PanelCodes codes =
        packed ? weights_.codes(panel, depths, scratch_.panel, ahead_) : weights_.in_place(panel.begin, depths.begin);
    const PanelJob job = job_for(panel, depths, codes, totals);
    if (has_extreme_scales(job, panel, depths)) return window.begin;
    packed ? kernel_.multiply(job, ahead_) : kernel_.multiply_in_place(job);
    poll();
    return depths.end;
  }

  void add_in_steps(Range strip, Range window, uint32_t* totals) {
    for (int64_t step = 0; step * blocking_.kc < window.size(); ++step) {
      const Range depths = window.slice(step, blocking_.kc);
      assert(depths.begin / kernel_.kc == (depths.end - 1) / kernel_.kc);
      for (int64_t index = 0; index * nr_ < strip.size(); ++index) {
        const Range panel = strip.slice(index, nr_);
        const PanelJob job =
            job_for(panel, depths, weights_.codes(panel, depths, scratch_.panel, ahead_), totals + index * nr_);
        if (has_extreme_scales(job, panel, depths)) {
          multiply_with_extreme_scales(kernel_, job, problem_.weights.type, scratch_.group_sums.data());
        } else {
          kernel_.multiply(job, ahead_);
        }
      }
      poll();
    }
  }

  PanelJob job_for(Range panel, Range depths, PanelCodes codes, uint32_t* totals) {
    return {.rows = rows_.size(),
            .depth = depths.size(),
            .x = activations_.at(rows_.begin, depths.begin),
            .weights = codes,
            .scales = weights_.scales(product_.scaling_, panel, depths, scratch_.panel),
            .totals = {totals, totals_stride_, depths.begin == 0},
            .table = &table_,
            .spare = reinterpret_cast<uint32_t*>(scratch_.panel.spare.data())};
  }

  bool has_extreme_scales(const PanelJob& job, Range panel, Range depths) {
    if (job.scales.scaling != Scaling::mx) return false;
    if (!activations_.scales_are_moderate()) return true;
    if (all_moderate(job.scales.of_columns, job.depth, nr_)) return false;
    // Packing has done this already.
    return weights_.order() == WeightOrder::packed || !weights_.moderate(panel, depths, scratch_.panel.scales.data());
  }

  void finish(Range tile) {
    if (problem_.bias) {
      const std::byte* const bias = problem_.bias.read(0, tile, scratch_.panel.spare.data());
      std::memcpy(scratch_.bias.data(), bias, tile.size() * kWordBytes);
    } else {
      std::fill_n(scratch_.bias.data(), tile.size(), 0);
    }
    if (problem_.column_scales) {
      read_floats(product_.context_.kernels(), problem_.column_scales, 0, tile, scratch_.column_scales.data());
    } else {
      std::fill_n(scratch_.column_scales.data(), tile.size(), 1.0F);
    }
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      uint32_t* const totals = &scratch_.totals[(row - rows_.begin) * totals_stride_];
      kernel_.rescale(totals, tile.size(), activations_.row_offset(row), scratch_.bias.data(),
                      scratch_.column_scales.data(), problem_.row_scales ? read_float(problem_.row_scales, row, 0) : 1);
      sink_(row, tile, reinterpret_cast<const float*>(totals), worker_);
    }
  }

  void poll() const {
    if (worker_.is_caller()) poll_();
  }

  const Product& product_;
  const Blocking& blocking_;
  const Worker& worker_;
  Range rows_;
  Sink sink_;
  Poll poll_;
  const ProductProblem& problem_ = product_.problem_;
  const MatmulKernel& kernel_ = product_.kernel_;
  const PackedActivations& activations_ = product_.activations_;
  const WeightPanels& weights_ = product_.weights_;
  const CodeTable& table_ = code_table(problem_.weights.type);
  int64_t nr_ = kernel_.panel.nr;
  int64_t totals_stride_ = blocking_.nc + kTotalsGap;
  ProductScratch& scratch_ = worker_.scratch<ProductScratch>();
  Prefetcher ahead_;
};

const MatmulKernel& kernel_for(const Kernels& kernels, const ProductProblem& problem) {
  return kernels.matmuls.find(problem.activations.type(), problem.activation_groups.format, problem.weights.type,
                              problem.weight_groups.format);
}

Product::Product(Context& context, const ProductProblem& problem, const MatmulKernel& kernel)
    : context_(context),
      problem_(problem),
      kernel_(kernel),
      activations_(context, problem, kernel),
      weights_(context.kernels(), kernel, problem),
      scaling_(scaling_of(problem.activations.type(), problem.activation_groups.format, problem.weight_groups.format)) {
}

int64_t Product::scratch_bytes(Context& context, const ProductProblem& problem, const MatmulKernel& kernel,
                               int64_t rows) {
  const PackedActivations activations(context, problem, kernel);
  return activations.bytes_for(std::min(rows, most_pass_rows(activations)));
}

void Product::compute(Range rows, Range columns, Sink sink, Poll poll) {
  assert(columns.begin % kColumnStep == 0);
  if (rows.empty() || columns.empty()) return;
  const int64_t pass_rows = even_length(rows.size(), most_pass_rows(activations_));
  for (int64_t pass = 0; pass * pass_rows < rows.size(); ++pass) {
    compute_pass(rows.slice(pass, pass_rows), columns, sink, poll);
  }
}

void Product::compute_pass(Range rows, Range columns, Sink sink, Poll poll) {
  activations_.pack(rows);

  const ProductShape shape{rows.size(), problem_.k, columns.size(), bits_of(problem_.weights.type), weights_.order()};
  const int threads = std::min(context_.threads(), threads_worth_using(shape));
  const Blocking blocking = choose_blocking(shape, kernel_, this_processor(), threads);

  const Range column_steps{0, ceil_div(columns.size(), kColumnStep)};
  const int64_t tasks = ceil_div(rows.size(), blocking.mc) * blocking.column_shares;
  context_.run(threads, tasks, [&](int64_t index, const Worker& worker) {
    const Range steps = column_steps.share(index % blocking.column_shares, blocking.column_shares);
    const Range share{columns.begin + steps.begin * kColumnStep,
                      std::min(columns.begin + steps.end * kColumnStep, columns.end)};
    Task(*this, blocking, worker, rows.slice(index / blocking.column_shares, blocking.mc), sink, poll).run(share);
  });
}

}  // namespace qfuse::cpu
