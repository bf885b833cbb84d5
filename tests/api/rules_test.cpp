// What the native API refuses, and its edge cases.
#include <cfenv>
#include <cmath>
#include <thread>

#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/layers.h"

namespace support {
namespace {

struct LinearCall {
  explicit LinearCall(const MatmulCase& given)
      : x(tensors.add(given.layer().x)),
        weight(tensors.add(given.layer().weight)),
        output(tensors.blank(given.output, given.output_shape())) {}

  void run() { linear(context, x, weight, output, options); }

  qfuse::Context context;
  Tensors tensors;
  qfuse::Quantized x, weight;
  View output;
  qfuse::LinearOptions options;
};

void expect_linear_refused(std::string_view mode, std::string_view words, void (*change)(LinearCall&)) {
  LinearCall call({.mode = mode_named(mode)});
  const View output = call.output;
  change(call);
  EXPECT_TRUE(refuses(words, [&] { call.run(); }));
  EXPECT_TRUE(is_blank(output));
}

TEST(NativeRules, Linear) {
  using enum DataType;
  expect_linear_refused("int8 token", "x.codes has type", [](LinearCall& c) { c.x.codes.type = e4m3; });
  expect_linear_refused("int8 token", "x.codes has shape", [](LinearCall& c) { c.x.codes.shape[1] = 127; });
  expect_linear_refused("int8 token", "x.scales has shape", [](LinearCall& c) { c.x.scales.shape[0] = 4; });
  expect_linear_refused("int8 token", "weight.scales has type", [](LinearCall& c) { c.weight.scales.type = e8m0; });
  expect_linear_refused("int8 token", "weight.codes has strides", [](LinearCall& c) { c.weight.codes.strides[1] = 2; });
  expect_linear_refused("int8 token", "output has shape", [](LinearCall& c) { c.output.shape[1] = 39; });
  expect_linear_refused("int8 token", "output is read-only", [](LinearCall& c) { c.output.writable = false; });
  expect_linear_refused("int8 token", "may not overlap", [](LinearCall& c) { c.output.strides[0] = 39; });
  expect_linear_refused("int8 token", "output overlaps x.codes", [](LinearCall& c) { c.x.codes.data = c.output.data; });
  expect_linear_refused("int8 token", "output is on",
                        [](LinearCall& c) { c.output.device.kind = qfuse::Device::Kind::cuda; });
  expect_linear_refused("int8 token", "bias has shape", [](LinearCall& c) { c.options.bias = c.x.scales; });
  expect_linear_refused("int8 token", "residual has type", [](LinearCall& c) { c.options.residual = c.x.codes; });
  expect_linear_refused("int8 token", "exchange_scales is absent",
                        [](LinearCall& c) { c.options.exchange = Exchange::int8; });
  expect_linear_refused("mxfp4", "4-bit codes need", [](LinearCall& c) { c.x.codes.strides[0] = 129; });
  expect_linear_refused("mxfp8", "x has granularity", [](LinearCall& c) {
    c.x = c.tensors.add(reference::Quantized({5, 128}, Scheme::fp8_e4m3));
  });
}

TEST(NativeRules, GroupsZeroPointsAndRotation) {
  using enum qfuse::Granularity;
  expect_linear_refused("int4", "must be int8 codes with granularity block_1x32", [](LinearCall& c) {
    c.x = c.tensors.add(reference::Quantized({5, 128}, Scheme::int8));
  });
  expect_linear_refused("mxfp4", "or int8 codes with granularity block_1x32; or plain bfloat16", [](LinearCall& c) {
    c.x = c.tensors.add(reference::Quantized({5, 128}, Scheme::int8));
  });
  expect_linear_refused("int4", "weight.zero_points holds 8", [](LinearCall& c) {
    write(*c.weight.zero_points, Array(DataType::int8, {40, 4}, 8));
  });
  expect_linear_refused("int4", "weight.zero_points has shape",
                        [](LinearCall& c) { c.weight.zero_points->shape[1] = 3; });
  expect_linear_refused("int4", "weight is rotated and x is not", [](LinearCall& c) { c.weight.rotated = true; });
  expect_linear_refused("int4", "x has zero points", [](LinearCall& c) {
    c.x.zero_points = c.tensors.blank(DataType::int8, {5, 4});
  });
  expect_linear_refused("int8 token", "but the weight has zero points",
                        [](LinearCall& c) { c.weight.zero_points = c.tensors.blank(DataType::int8, {40}); });
  expect_linear_refused("mxfp8", "goes only with int8 or int4", [](LinearCall& c) {
    c.weight.zero_points = c.tensors.blank(DataType::int8, {40, 4});
  });
  expect_linear_refused("e4m3 token", "must have tensor, row, block_128x128 or mx", [](LinearCall& c) {
    c.weight = c.tensors.add(reference::Quantized({40, 128}, {DataType::e4m3, block_1x32}));
  });
  LinearCall deep({.rows = {1}, .k = 131072, .n = 1});
  EXPECT_TRUE(refuses("at most 131071", [&] { deep.run(); }));

  qfuse::Context context;
  const View values = deep.tensors.blank(DataType::float32, {2, 32});
  const auto with_largest = [&](Scheme scheme, double largest) {
    return [&, scheme, largest] { quantize(context, values, allocate(context, {2, 32}, scheme), {largest}); };
  };
  EXPECT_TRUE(refuses("must be from 1 to 127", with_largest(Scheme::int8, 128)));
  EXPECT_TRUE(refuses("largest is", with_largest(Scheme::hif8, NAN)));
  EXPECT_TRUE(refuses("only float scales", with_largest(Scheme::mxfp8, 100)));
  EXPECT_TRUE(refuses("must have block_1x32, block_1x64", [&] {
    quantize(context, values, Scheme{DataType::int4, row});
  }));
  EXPECT_TRUE(refuses("that is for weights", [&] {
    add_norm_quant(context, {.x = values, .gamma = deep.tensors.blank(DataType::float32, {32})},
                   {.quantized = allocate(context, {2, 32}, Scheme::int4)});
  }));
}

TEST(NativeRules, Norm) {
  qfuse::Context context;
  Tensors tensors;
  const qfuse::NormInputs inputs{.x = tensors.blank(DataType::float32, {2, 8}),
                                 .gamma = tensors.blank(DataType::float32, {8})};
  const auto with = [&](Scheme scheme) { return allocate(context, {2, 8}, scheme); };
  const auto refused = [&](std::string_view words, const qfuse::NormOutputs& outputs, double epsilon = 1) {
    return refuses(words, [&] { add_norm_quant(context, inputs, outputs, {.epsilon = epsilon}); });
  };
  EXPECT_TRUE(refused("neither quantized nor static_quantized", {}));
  EXPECT_TRUE(refused("quantized has granularity", {.quantized = with(Scheme::fp8_block)}));
  EXPECT_TRUE(refused("epsilon is -1", {.quantized = with(Scheme::int8)}, -1));
  EXPECT_TRUE(refused("sum has shape", {.quantized = with(Scheme::int8), .sum = inputs.gamma}));
  EXPECT_TRUE(refused("static_quantized.codes has type", {.static_quantized = {{inputs.x, inputs.gamma}}}));
}

TEST(NativeRules, SchemesContextsAndGroups) {
  qfuse::Context context;
  EXPECT_TRUE(refuses("mx", [&] { allocate(context, {2, 8}, {DataType::int8, qfuse::Granularity::mx}); }));
  EXPECT_TRUE(refuses("even", [&] { allocate(context, {2, 7}, Scheme::mxfp4); }));
  EXPECT_TRUE(refuses("negative", [&] { allocate(context, {-2, 8}, Scheme::int8); }));
  EXPECT_TRUE(refuses("at most", [&] { allocate(context, {INT64_MAX, 8}, Scheme::int8); }));
  EXPECT_TRUE(refuses("threads is -1", [] { qfuse::Context({.threads = -1}); }));
  EXPECT_TRUE(refuses("rank count is 65", [] { qfuse::Communicator::for_threads(65); }));
  EXPECT_TRUE(refuses("rank is 2", [] { qfuse::Communicator::join("root", 2, 2); }));
}

TEST(NativeEdges, ThereMayBeNoRows) {
  for (const Mode& mode : modes()) {
    const MatmulCase given{.mode = mode, .rows = {0}};
    auto comms = qfuse::Communicator::for_threads(1);
    qfuse::Context context;
    EXPECT_EQ(run_native(context, given, given.layer()).size(), 0);
    EXPECT_EQ(run_native(context, given, given.layer(), comms.data()).size(), 0);
  }
}

TEST(NativeEdges, OneStaticScaleServesTheWholeTensor) {
  qfuse::Context context;
  Tensors tensors;
  const auto floats = [&](const std::vector<double>& values) {
    return tensors.add(array_of(DataType::float32, {std::ssize(values)}, values));
  };
  const View codes = tensors.blank(DataType::int8, {2});
  add_norm_quant(context, {.x = floats({3, 5}), .gamma = floats({1, 2})},
                 {.static_quantized = {{codes, floats({0.1}), floats({7})}}});
  EXPECT_TRUE(same(read(codes), {-3, 27}));
}

TEST(NativeEdges, ScalesMayBeOfAnyFloatType) {
  const MatmulCase given{.mode = mode_named("1 x 128 blocks"), .k = 300, .n = 200};
  Layer layer = given.layer();
  layer.x.scales.type = DataType::float16;
  layer.weight.scales.type = DataType::bfloat16;
  qfuse::Context context;
  EXPECT_TRUE(same(run_native(context, given, layer), given.expected()));
}

TEST(NativeEdges, BlocksOf128MayHaveE8M0Scales) {
  for (const WeightLayout layout : {WeightLayout::transposed, WeightLayout::packed}) {
    const MatmulCase given{.mode = mode_named("1 x 128 blocks"), .k = 300, .n = 200, .layout = layout};
    Layer layer = given.layer();
    layer.x.scales.type = layer.weight.scales.type = DataType::e8m0;
    qfuse::Context context;
    EXPECT_TRUE(same(run_native(context, given, layer), given.expected()));
  }
}

TEST(NativeEdges, TheCallersRoundingModeIsNeitherUsedNorLost) {
  const MatmulCase given{.output = DataType::float32};
  LinearCall call(given);
  std::fesetround(FE_UPWARD);
  call.run();
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mode, FE_UPWARD);
  EXPECT_TRUE(same(read(call.output), given.expected()));
}

// Rounding towards zero, and on these CPUs also flushing subnormal numbers to zero.
void set_odd_modes() {
  std::fesetround(FE_TOWARDZERO);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}

TEST(NativeEdges, TheModesOfLentThreadsAreNeitherUsedNorLost) {
  int mode_afterwards = 0;
  // The other thread does all the work, since the caller joins in only when that has returned.
  qfuse::Context context({.threads = 2, .run_on_threads = [&](int /*threads*/, const std::function<void()>& body) {
                            std::jthread([&] {
                              set_odd_modes();
                              body();
                              mode_afterwards = std::fegetround();
                            }).join();
                            body();
                          }});
  for (const double spread : {1.0, 1e-37}) {
    const Array values = Random(1).normal(DataType::float32, {256, 256}, spread);
    Tensors tensors;
    const reference::Quantized result = read(quantize(context, tensors.add(values), Scheme::int8));
    EXPECT_TRUE(same(result.codes, reference::quantize(values, Scheme::int8).codes));
    EXPECT_EQ(std::exchange(mode_afterwards, 0), FE_TOWARDZERO);
  }
  const MatmulCase given{.rows = {64}, .k = 256, .n = 256, .output = DataType::float32};
  EXPECT_TRUE(same(run_native(context, given, given.layer()), given.expected()));
  EXPECT_EQ(mode_afterwards, FE_TOWARDZERO);
}

TEST(NativeEdges, ViewsMayInterleaveButNotOverlap) {
  const MatmulCase given{.n = 8, .output = DataType::float32};
  LinearCall call(given);
  std::array<std::array<float, 16>, 6> buffer{};
  const auto part = [&](int row, int column) {
    return View(&buffer.at(row).at(column), DataType::float32, {5, 8}, {16, 1});
  };
  call.output = part(1, 0);
  for (const View& residual : {part(0, 0), part(1, 7), part(0, 9)}) {
    call.options.residual = residual;
    EXPECT_TRUE(refuses("output overlaps residual", [&] { call.run(); }));
  }
  EXPECT_EQ(buffer, decltype(buffer){});
  call.options.residual = part(0, 8);
  call.run();
  const Array expected = given.expected();
  for (int i = 0; i < 40; ++i) EXPECT_EQ(buffer.at(1 + i / 8).at(i % 8), expected.values[i]);

  const qfuse::Quantized codes = allocate(call.context, {5, 8}, Scheme::int8);
  const auto normalize_to = [&](const View& sum) {
    add_norm_quant(call.context, {.x = part(0, 0), .gamma = call.weight.scales}, {.quantized = codes, .sum = sum});
  };
  normalize_to(part(0, 8));
  EXPECT_TRUE(refuses("sum overlaps x", [&] { normalize_to(part(1, 0)); }));
  auto comms = qfuse::Communicator::for_threads(1);
  EXPECT_TRUE(refuses("output overlaps input", [&] { all_reduce(call.context, comms[0], part(0, 0), part(0, 4)); }));
}

TEST(NativeEdges, APackedWeightOwnsItsMemory) {
  const MatmulCase given;
  LinearCall call(given);
  const qfuse::Packed packed = pack(call.context, call.weight);
  write(call.weight.codes, given.layer(1).weight.codes);
  write(call.weight.scales, given.layer(1).weight.scales);
  linear(call.context, call.x, packed, call.output);
  EXPECT_TRUE(same(read(call.output), given.expected()));
  EXPECT_TRUE(packed.shape() == (Dims{given.n, given.k}) && packed.scheme() == Scheme::int8);
}

}  // namespace
}  // namespace support
