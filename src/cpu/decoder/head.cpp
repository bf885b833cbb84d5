#include "cpu/decoder/decoder.h"
#include "cpu/decoder/layers.h"
#include "cpu/elements.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/matmul/product.h"
#include "cpu/quantize/quantize.h"

namespace qfuse::cpu {
namespace {

struct HeadScratch {
  ScratchArray<float, kMostRunColumns> logits;
  ScratchArray<float, kMostRunColumns> terms;
};

// Quantizes the rest of x, and gives the float channels' values as [row][channel].
QuantizedMatrix split_channels(Context& context, const HeadProblem& problem, Room& room, std::vector<float>& large) {
  const int64_t k = problem.layer.k;
  std::vector<float> values(problem.rows * k);
  for (int64_t row = 0; row < problem.rows; ++row) {
    read_floats(context.kernels(), problem.x, row, {0, k}, &values[row * k]);
    for (const int64_t channel : problem.channels) large.push_back(std::exchange(values[row * k + channel], 0));
  }
  const QuantizeProblem rest{problem.rows, k, Matrix::of_rows(values.data(), DataType::float32, k),
                             room_for_tokens(problem.layer, problem.rows, room)};
  quantize(context, rest);
  return rest.quantized;
}

}  // namespace

void run_head(Context& context, const HeadProblem& problem) {
  const Kernels& kernels = context.kernels();
  Room room;
  std::vector<float> large;
  ProductProblem product;
  // The blocks are at least as large as the head.
  const bool read_once = outgrows_caches(context, 2 * code_bytes(problem.layer));
  describe_product(problem.layer, problem.rows, split_channels(context, problem, room, large), read_once, product);

  const int64_t channels = std::ssize(problem.channels);
  const Matrix bias = problem.layer.bias.matrix();
  const auto finish = [&](int64_t row, Range columns, const float* values, const Worker& worker) {
    const int64_t count = columns.size();
    for (int64_t channel = 0; channel < channels; ++channel)
      fetch_now(problem.channel_weights.at(channel, columns.begin), bytes_of(problem.channel_weights.type(), count));
    auto& scratch = worker.sink_scratch<HeadScratch>();
    const auto add = [&](const Matrix& terms, int64_t index, float factor) {
      read_floats(kernels, terms, index, columns, scratch.terms.data());
      for (int64_t i = 0; i < count; ++i) scratch.logits[i] += factor * scratch.terms[i];
    };
    std::copy_n(values, count, scratch.logits.data());
    if (bias) add(bias, 0, 1);
    for (int64_t channel = 0; channel < channels; ++channel)
      add(problem.channel_weights, channel, large[row * channels + channel]);
    write_floats(kernels, problem.logits, row, columns, scratch.logits.data());
  };
  Product(context, product).compute({0, problem.rows}, {0, product.n}, finish, [] {});
}

}  // namespace qfuse::cpu
