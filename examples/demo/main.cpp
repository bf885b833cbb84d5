// Residual add + LayerNorm + quantize, then a projection split along k over two ranks, in each format.
#include <qfuse/qfuse.h>

#include <cmath>
#include <cstdio>
#include <future>
#include <numeric>

#include "fused.h"
#include "gpt2.h"
#include "timing.h"

namespace {

using qfuse::DataType;
using qfuse::Exchange;
using qfuse::Scheme;
using qfuse::View;

struct Trial {
  const char* format;
  Scheme scheme;
  const char* exchange_name = "plain";
  Exchange exchange = Exchange::plain;
};

struct Outcome {
  std::vector<float> y;
  double seconds = INFINITY;
};

// The columns of a quantized matrix from `first`, with their scales.
qfuse::Quantized columns_of(qfuse::Quantized whole, int64_t first, int64_t count) {
  whole.codes.data = static_cast<char*>(whole.codes.data) + (whole.codes.type == DataType::e2m1 ? first / 2 : first);
  whole.codes.shape[1] = count;
  if (whole.granularity == qfuse::Granularity::row) return whole;
  const int64_t group = whole.granularity == qfuse::Granularity::block_1x128 ? 128 : 32;
  const int64_t scale_bytes = whole.scales.type == DataType::e8m0 ? 1 : sizeof(float);
  whole.scales.data = static_cast<char*>(whole.scales.data) + first / group * scale_bytes;
  whole.scales.shape[1] = count / group;
  return whole;
}

Outcome run_rank(qfuse::Communicator comm, const Block& block, const Trial& trial) {
  const int64_t m = block.m, k = block.k, n = block.n;
  const int64_t depth = k / kRanks;
  const int64_t first = comm.rank() * depth;
  qfuse::Context context;
  const View shard(&block.weight[first * n], DataType::float32, {n, depth}, {1, n});
  const qfuse::Packed weight = pack(context, quantize(context, shard, trial.scheme));
  const qfuse::Quantized x = allocate(context, {m, k}, trial.scheme.for_activations());
  Outcome outcome{std::vector<float>(m * n)};
  const View y(outcome.y.data(), DataType::float32, {m, n});
  const auto layer = [&](const qfuse::LinearOptions& options) {
    add_norm_quant(context,
                   {.x = floats(block.x, {m, k}),
                    .residual = floats(block.residual, {m, k}),
                    .gamma = floats(block.gamma, {k}),
                    .beta = floats(block.beta, {k})},
                   {.quantized = x});
    linear(context, columns_of(x, first, depth), weight, y, options);
  };

  qfuse::LinearOptions options{.comm = &comm, .exchange = trial.exchange};
  std::vector<float> steps(2 * n);
  if (trial.exchange == Exchange::int8) {
    layer({});
    options.exchange_scales = {{steps.data(), DataType::float32, {n}}, {&steps[n], DataType::float32, {n}}};
    calibrate(context, {&y, 1}, *options.exchange_scales, {.comm = &comm});
  }
  for (int run = 0; run < kRuns; ++run)
    outcome.seconds = std::min(outcome.seconds, seconds_for([&] { layer(options); }));
  return outcome;
}

std::vector<float> in_fp32(const Block& block) {
  std::vector<float> y(block.m * block.n);
  std::vector<float> row(block.k);
  const auto width = static_cast<float>(block.k);
  for (int64_t i = 0; i < block.m; ++i) {
    for (int64_t j = 0; j < block.k; ++j) row[j] = block.x[i * block.k + j] + block.residual[i * block.k + j];
    const float mean = std::reduce(row.begin(), row.end()) / width;
    for (float& value : row) value -= mean;
    const float spread = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0F) / width + 1e-5F);
    for (int64_t j = 0; j < block.k; ++j) {
      const float normal = row[j] / spread * block.gamma[j] + block.beta[j];
      for (int64_t c = 0; c < block.n; ++c) y[i * block.n + c] += normal * block.weight[j * block.n + c];
    }
  }
  return y;
}

double relative_error(const std::vector<float>& y, const std::vector<float>& exact) {
  double errors = 0;
  for (size_t i = 0; i < y.size(); ++i) errors += std::pow(y[i] - exact[i], 2);
  return std::sqrt(errors / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

void report(const Block& block, const char* source) {
  if (block.k % (kRanks * 128) != 0)
    throw std::runtime_error("the width is " + std::to_string(block.k) + ", but must be a multiple of 256");
  std::printf("qfuse %s on %s, %s\n", qfuse::version().c_str(), qfuse::instruction_set().c_str(), source);
  std::printf("add + LayerNorm + quantize, then (%ld, %ld) x (%ld, %ld) over %d ranks; best of %d runs\n\n", block.m,
              block.k, block.k, block.n, kRanks, kRuns);
  std::printf("%-10s %-9s %8s %8s %16s\n", "format", "exchange", "ms", "GOP/s", "error from fp32");
  const std::vector<float> exact = in_fp32(block);
  for (const Trial& trial : {Trial{"int8", Scheme::int8},
                             {"int8", Scheme::int8, "int8", Exchange::int8},
                             {"int8", Scheme::int8, "fp8", Exchange::fp8},
                             {"int8_group", Scheme::int8_group},
                             {"int4", Scheme::int4},
                             {"fp8_e4m3", Scheme::fp8_e4m3},
                             {"fp8_e5m2", Scheme::fp8_e5m2},
                             {"hif8", Scheme::hif8},
                             {"fp8_block", Scheme::fp8_block},
                             {"mxfp8", Scheme::mxfp8},
                             {"mxfp4", Scheme::mxfp4}}) {
    auto comms = qfuse::Communicator::for_threads(kRanks);
    auto other = std::async(std::launch::async, run_rank, std::move(comms[1]), std::cref(block), trial);
    const Outcome outcome = run_rank(std::move(comms[0]), block, trial);
    other.get();
    const double operations = 2 * static_cast<double>(block.m * block.k * block.n);
    std::printf("%-10s %-9s %8.2f %8.0f %15.2f%%\n", trial.format, trial.exchange_name, outcome.seconds * 1e3,
                operations / outcome.seconds / 1e9, 100 * relative_error(outcome.y, exact));
  }
  report_fused_call(block);
}

}  // namespace

int main(int count, char** arguments) {
  try {
    count > 1 ? report(read_gpt2(arguments[1]), "GPT-2's weights") : report(generate_block(), "generated data");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "demo: %s\n", error.what());
    return 1;
  }
}
