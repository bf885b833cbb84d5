// A program written against release 0.2. Every later release must build and pass it unchanged.
#include <qfuse/qfuse.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

using qfuse::Activation;
using qfuse::DataType;
using qfuse::Granularity;
using qfuse::Scheme;

constexpr int64_t kRows = 3;
constexpr int64_t kSide = 128;

// A vector, or a matrix of kSide columns, with one value throughout.
struct Filled {
  explicit Filled(float value, int64_t rows = 0) : values((rows == 0 ? 1 : rows) * kSide, value) {
    view = {values.data(), DataType::float32, rows == 0 ? qfuse::Dims{kSide} : qfuse::Dims{rows, kSide}};
  }

  std::vector<float> values;
  qfuse::View view;
};

void expect_near(double value, double expected, int line = __builtin_LINE()) {
  if (std::abs(value - expected) <= 0.05 * std::abs(expected)) return;
  std::printf("got %g for %g at line %d\n", value, expected, line);
  std::exit(1);
}

float first_value(qfuse::Context& context, const qfuse::Quantized& quantized) {
  const Filled values(0, quantized.codes.shape[0]);
  qfuse::dequantize(context, quantized, values.view);
  return values.values[0];
}

void use_a_scheme(qfuse::Context& context, Scheme scheme) {
  const qfuse::Packed weight = qfuse::pack(context, qfuse::quantize(context, Filled(0.25, kSide).view, scheme));
  const qfuse::Quantized x = qfuse::quantize(context, Filled(2, kRows).view, scheme.for_activations());
  expect_near(x.rotated == scheme.rotated && x.ceil_scales == scheme.ceil_scales ? 1 : 0, 1);
  const Filled y(0, kRows);
  qfuse::linear(context, x, weight, y.view);
  expect_near(y.values[0], 64);
  qfuse::dequantize_rows(context, weight, std::array<int64_t, kRows>{7, 0, 7}, y.view);
  expect_near(y.values[0], 0.25);
}

void choose_the_codes(qfuse::Context& context) {
  const qfuse::Quantized q = qfuse::allocate(context, {kRows, kSide}, {DataType::int4, Granularity::block_1x64});
  qfuse::quantize(context, Filled(3, kRows).view, q, {.largest = 6});
  expect_near(*static_cast<const uint8_t*>(q.codes.data), 0x66);
  *static_cast<int8_t*>(q.zero_points.value().data) = 2;
  expect_near(first_value(context, q), 2);
}

void activate(qfuse::Context& context) {
  const qfuse::LinearInput x = qfuse::quantize(context, Filled(1, kRows).view, Scheme::int8);
  const qfuse::Quantized result = qfuse::allocate(context, {kRows, kSide}, Scheme::int8_group);
  const auto weight_of = [&](int64_t rows) -> qfuse::LinearWeight {
    return qfuse::quantize(context, Filled(0.125, rows).view, Scheme::int8);
  };
  for (const Activation activation : {Activation::swiglu, Activation::geglu, Activation::geglu_tanh}) {
    qfuse::linear_act_quant(context, x, weight_of(2 * kSide), result, {.activation = activation});
    expect_near(first_value(context, result), 256);
  }
  const Filled bias(4);
  for (const Activation activation : {Activation::gelu, Activation::gelu_tanh, Activation::silu, Activation::relu}) {
    qfuse::linear_act_quant(context, x, weight_of(kSide), result, {.activation = activation, .bias = bias.view});
    expect_near(first_value(context, result), 20);
  }
}

void normalize_own_rows(qfuse::Communicator& comm) {
  qfuse::Context context({.threads = 1, .wait = true});
  const qfuse::RowRange own = qfuse::own_rows(kRows, comm.rank(), comm.size());
  expect_near(static_cast<double>(own.first + own.count), 2 + comm.rank());
  const Filled gamma(3), beta(1), bias(4), residual(10, own.count);
  const qfuse::LinearNormInputs inputs{.x = qfuse::quantize(context, Filled(1, kRows).view, Scheme::int8),
                                       .weight = qfuse::quantize(context, Filled(0.125, kSide).view, Scheme::int8),
                                       .gamma = gamma.view,
                                       .beta = beta.view,
                                       .residual = residual.view,
                                       .bias = bias.view};
  const qfuse::LinearNormOutputs outputs{.quantized = qfuse::allocate(context, {kRows, kSide}, Scheme::int8),
                                         .sum = residual.view};
  const qfuse::LinearNormOptions options{.norm = qfuse::Norm::rms,
                                         .epsilon = 1e-6,
                                         .comm = &comm,
                                         .exchange = qfuse::Exchange::plain,
                                         .exchange_scales = std::nullopt,
                                         .split_rows = true};
  qfuse::linear_add_norm_quant(context, inputs, outputs, options);
  expect_near(residual.values[0], 46);
  expect_near(first_value(context, outputs.quantized), 4);
}

}  // namespace

int main() {
  qfuse::Context context;
  for (const Scheme scheme : {Scheme::int4, Scheme::int8_group, Scheme::mxfp8_ceil, Scheme::int8.with_rotation()})
    use_a_scheme(context, scheme);
  choose_the_codes(context);
  activate(context);

  std::vector<qfuse::Communicator> ranks = qfuse::Communicator::for_threads(2);
  std::thread peer([&] { normalize_own_rows(ranks[1]); });
  normalize_own_rows(ranks[0]);
  peer.join();

  for (const qfuse::KernelInUse& kernel : qfuse::matmul_kernels()) {
    if (kernel.scheme == "int4" && !kernel.kernel_set.empty()) std::printf("passed\n");
  }
}
