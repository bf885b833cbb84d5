// A program written against release 0.1. Every later release must build and pass it unchanged.
#include <qfuse/qfuse.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

using qfuse::DataType;
using qfuse::Scheme;

constexpr int64_t kRows = 2;
constexpr int64_t kDepth = 128;
constexpr int64_t kColumns = 3;

void expect(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::printf("failed at line %d\n", line);
  std::exit(1);
}

bool near(float value, float expected) { return std::abs(value - expected) < 0.02F * std::abs(expected); }

struct Floats {
  Floats(const qfuse::Dims& shape, float even, float odd) : values(shape.size() == 2 ? shape[0] * shape[1] : shape[0]) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? even : odd;
    view = qfuse::View(values.data(), DataType::float32, shape);
  }

  std::vector<float> values;
  qfuse::View view;
};

void run_a_layer(qfuse::Context& context, Scheme scheme) {
  const Floats x({kRows, kDepth}, 2, -2), gamma({kDepth}, 1.5, 1.5), sum({kRows, kDepth}, 0, 0);
  const Floats w({kColumns, kDepth}, 1, 0), bias({kColumns}, 4, 4), y({kRows, kColumns}, 0, 0);
  const qfuse::Quantized weight = qfuse::quantize(context, w.view, scheme);
  const qfuse::Packed packed = qfuse::pack(context, weight);
  expect(packed.scheme() == scheme && packed.shape() == w.view.shape && packed.bytes() > 0);

  const qfuse::Quantized q = qfuse::allocate(context, x.view.shape, scheme.for_activations());
  qfuse::add_norm_quant(context, {.x = x.view, .residual = x.view, .gamma = gamma.view},
                        {.quantized = q, .sum = sum.view}, {.norm = qfuse::Norm::rms, .epsilon = 1e-20});
  expect(sum.values[1] == -4);
  qfuse::linear(context, q, packed, y.view, {.bias = bias.view});
  expect(near(y.values[0], 100));
  qfuse::linear(context, q, weight, y.view, {.residual = y.view});
  expect(near(y.values[0], 196));
  qfuse::quantize(context, x.view, q);
  qfuse::dequantize(context, q, sum.view);
  expect(near(sum.values[1], -2));
}

void use_static_scales(qfuse::Context& context) {
  const Floats x({kRows, kDepth}, 2, -2), ones({kDepth}, 1, 1), step({1}, 0.25, 0.25);
  std::vector<int8_t> codes(kRows * kDepth);
  const qfuse::StaticQuantized out{.codes = {codes.data(), DataType::int8, x.view.shape}, .scales = step.view};
  qfuse::add_norm_quant(context, {.x = x.view, .gamma = ones.view, .beta = ones.view}, {.static_quantized = out});
  expect(codes[0] == 8 && codes[1] == 0);
}

void sum_over_ranks(qfuse::Communicator& comm) {
  qfuse::Context context({.threads = 1});
  const auto mine = static_cast<float>(comm.rank() + 1);
  const Floats x({kRows, kDepth}, mine, mine), y({kRows, kDepth}, 0, 0), first({kDepth}, 0, 0), second({kDepth}, 0, 0);
  const qfuse::ExchangeScales scales{.partial = first.view, .sum = second.view};
  expect(qfuse::calibrate(context, {&x.view, 1}, scales, {.headroom = 1.1, .comm = &comm}).clipped_sums == 0);
  expect(qfuse::count_clipping(context, {&x.view, 1}, scales, &comm).partials == comm.size() * kRows * kDepth);
  for (const qfuse::AllReduceOptions& options : {qfuse::AllReduceOptions{},
                                                 {.exchange = qfuse::Exchange::int8, .exchange_scales = scales},
                                                 {.exchange = qfuse::Exchange::fp8}}) {
    qfuse::all_reduce(context, comm, x.view, y.view, options);
    expect(near(y.values[0], 3));
  }
}

}  // namespace

int main() {
  qfuse::Context context;
  expect(context.threads() >= 1 && !qfuse::instruction_set().empty());
  expect(qfuse::transports().front() == "shm" && qfuse::backends().front() == "cpu");
  for (const Scheme scheme : {Scheme::int8, Scheme::fp8_e4m3, Scheme::fp8_e5m2, Scheme::hif8, Scheme::fp8_block,
                              Scheme::mxfp8, Scheme::mxfp4}) {
    run_a_layer(context, scheme);
  }
  use_static_scales(context);

  const std::string root = qfuse::Communicator::new_root();
  const auto join = [&](int rank) {
    qfuse::Communicator comm = qfuse::Communicator::join(root, rank, 2);
    sum_over_ranks(comm);
  };
  std::thread peer(join, 1);
  join(0);
  peer.join();

  try {
    qfuse::Communicator::for_threads(0);
    expect(false);
  } catch (const qfuse::Error& error) {
    expect(error.code() == qfuse::ErrorCode::invalid_argument);
  }
  std::printf("passed with %s\n", qfuse::version().c_str());
}
