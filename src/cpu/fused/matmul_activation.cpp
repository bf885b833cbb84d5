#include "cpu/fused/matmul_activation.h"

#include "cpu/elements.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/matmul/product.h"
#include "cpu/quantize/quantize.h"

namespace qfuse::cpu {
namespace {

// A scale for a whole row is known only when the row is, so until then its values wait. So many fit a last-level cache.
constexpr int64_t kMostWaitingBytes = 8 * kMiB;

struct ActivationScratch {
  ScratchArray<float, kMostRunColumns> bias;
  ScratchArray<float, kMostRunColumns> partner_bias;
  ScratchArray<float, kMostRunColumns> values;
  ScratchArray<std::byte, kMostRunColumns> codes;
};

class Activator {
 public:
  Activator(Context& context, const MatmulActivationProblem& problem)
      : context_(context),
        problem_(problem),
        product_(context, problem.products, kernel_for(context.kernels(), problem.products[0])) {}

  void run() {
    const Range rows{0, problem_.products[0].m};
    if (rows.empty()) return;
    if (result_.scales.format.grouped()) return compute(rows);
    const int64_t row_bytes = bytes_of(DataType::float32, columns_);
    const int64_t height = even_length(rows.end, std::max<int64_t>(kMostWaitingBytes / row_bytes, 1));
    std::byte* const memory = context_.intermediate_scratch(height * row_bytes);
    for (int64_t index = 0; index * height < rows.end; ++index) {
      const Range band = rows.slice(index, height);
      waiting_ = Matrix::of_rows(memory, DataType::float32, columns_).from_row(-band.begin);
      compute(band);
      context_.run_over(band, row_bytes, [&](Range share, const Worker& worker) {
        for (int64_t row = share.begin; row < share.end; ++row) quantize_waiting(row, worker);
      });
    }
  }

 private:
  void compute(Range rows) {
    if (!problem_.gated) {
      const auto alone = [this](int64_t row, Range columns, const float* values, const Worker& worker) {
        activate(row, columns, values, nullptr, worker);
      };
      return product_.compute(rows, {0, columns_}, alone, [] {});
    }
    const int64_t distance = problem_.products.size() == 1 ? columns_ : round_up(columns_, kMaxNr);
    product_.compute_pairs(rows, columns_, distance,
                           [this](int64_t row, Range columns, const float* gate, const float* up,
                                  const Worker& worker) { activate(row, columns, gate, up, worker); });
  }

  const float* read_bias(const Matrix& bias, int64_t first, Range columns, float* values) const {
    if (!bias) return nullptr;
    read_floats(kernels_, bias, 0, {first + columns.begin, first + columns.end}, values);
    return values;
  }

  void activate(int64_t row, Range columns, const float* gate, const float* up, const Worker& worker) const {
    auto& scratch = worker.sink_scratch<ActivationScratch>();
    float* const values = waiting_ ? reinterpret_cast<float*>(waiting_.at(row, columns.begin)) : scratch.values.data();
    const bool one_weight = problem_.products.size() == 1;
    kernels_.activations.at(static_cast<size_t>(problem_.function))(
        {.values = gate,
         .bias = read_bias(problem_.biases[0], 0, columns, scratch.bias.data()),
         .factors = up,
         .factor_bias = up == nullptr ? nullptr
                                      : read_bias(problem_.biases.at(one_weight ? 0 : 1), one_weight ? columns_ : 0,
                                                  columns, scratch.partner_bias.data()),
         .count = columns.size(),
         .result = values});
    if (result_.rotated) kernels_.rotate(values, columns.size());
    if (!waiting_) RunQuantizer(kernels_, result_, columns_, scratch.codes.data()).encode_groups(row, columns, values);
  }

  void quantize_waiting(int64_t row, const Worker& worker) const {
    const auto* const values = reinterpret_cast<const float*>(waiting_.at(row, 0));
    const RunQuantizer quantizer(kernels_, result_, columns_, worker.sink_scratch<ActivationScratch>().codes.data());
    const float largest = kernels_.largest(values, columns_);
    for (int64_t first = 0; first < columns_; first += kMostRunColumns) {
      const float scale =
          quantizer.encode(row, Range{first, columns_}.slice(0, kMostRunColumns), values + first, largest);
      if (first == 0) quantizer.write_scale(row, 0, scale);
    }
  }

  Context& context_;
  const Kernels& kernels_ = context_.kernels();
  const MatmulActivationProblem& problem_;
  const QuantizedMatrix& result_ = problem_.result;
  int64_t columns_ = problem_.columns();
  Product product_;
  Matrix waiting_;
};

}  // namespace

void matmul_activation(Context& context, const MatmulActivationProblem& problem) { Activator(context, problem).run(); }

}  // namespace qfuse::cpu
