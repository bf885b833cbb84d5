// The native API on a GPU, beyond the tests that it shares with the CPU.
#include "cuda/gpus.h"
#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/environment.h"
#include "support/launch.h"
#include "support/layers.h"

namespace support {
namespace {

using qfuse::ErrorCode;

TEST(OnGpuApi, RefusesWhatIsElsewhere) {
  EXPECT_EQ(qfuse::backends(), (std::vector<std::string>{"cpu", "cuda"}));
  EXPECT_TRUE(refuses("device is cuda:99", [] { qfuse::Context({.device = {qfuse::Device::Kind::cuda, 99}}); }));
  qfuse::Context context = new_context();
  std::array<float, 4> host{};
  View values(host.data(), DataType::float32, {1, 4});
  EXPECT_TRUE(refuses("values is on cpu", [&] { quantize(context, values, Scheme::int8); }));

  qfuse::Context cpu;
  const qfuse::Quantized x = quantize(cpu, values, Scheme::int8);
  Tensors tensors;
  const qfuse::Packed weight = pack(context, tensors.add(reference::Quantized({4, 4}, Scheme::int8)));
  EXPECT_TRUE(refuses("weight was packed on cuda:0", [&] { linear(cpu, x, weight, values); }));

  values.device = test_device();
  EXPECT_TRUE(refuses("values is in the host's pageable memory", [&] { quantize(context, values, Scheme::int8); }));
}

TEST(OnGpuApi, SaysWhatOnlyTheCpuDoes) {
  qfuse::Context context = new_context();
  Tensors tensors;
  const View steps = tensors.blank(DataType::float32, {4});
  EXPECT_TRUE(throws(ErrorCode::unavailable, "calibration runs only on the CPU", [&] {
    calibrate(context, std::array{steps}, {steps, steps});
  }));
  const View integers = tensors.blank(DataType::int32, {4});
  EXPECT_TRUE(refuses("bfloat16 on a GPU",
                      [&] { all_reduce(context, qfuse::Communicator::for_threads(1)[0], integers, integers); }));
}

TEST(OnGpuApi, ALayerRunsInTheGpusOwnMemory) {
  qfuse::Context context = new_context();
  Random random(1);
  const Array x = random.normal(DataType::float16, {5, 200});
  const Array w = random.normal(DataType::float32, {70, 200});
  Tensors tensors;
  const qfuse::Quantized codes = quantize(context, tensors.add(x), Scheme::int8);
  EXPECT_EQ(qfuse::cuda::driver().locate(codes.codes.data).kind, qfuse::cuda::Location::Kind::gpu);
  const qfuse::Packed weight = pack(context, quantize(context, tensors.add(w), Scheme::int8));
  EXPECT_EQ(weight.bytes(), 72 * 208 + 70 * 4);
  const View output = tensors.blank(DataType::float32, {5, 70});
  linear(context, codes, weight, output);
  const Layer layer{reference::quantize(x, Scheme::int8), reference::quantize(w, Scheme::int8)};
  EXPECT_TRUE(same(read(output), reference::matmul_all_reduce({layer}, {})));
}

TEST(OnGpuApi, TakesTensorsWithoutRowsOrColumns) {
  on_threads(2, Slots::usual, [](qfuse::Communicator& comm) {
    qfuse::Context context = new_context();
    const MatmulCase given{.rows = {0}, .exchange = Exchange::int8};
    EXPECT_EQ(run_native(context, given, given.layer(), &comm).size(), 0);
    Tensors tensors;
    const View empty = tensors.blank(DataType::float32, {2, 0});
    all_reduce(context, comm, empty, empty, {.exchange = Exchange::fp8});
    const qfuse::Quantized result{tensors.blank(DataType::int8, {2, 0}), tensors.blank(DataType::float32, {2}),
                                  qfuse::Granularity::row};
    quantize(context, empty, result);
    EXPECT_TRUE(same(read(result.scales), {0, 0}));
    add_norm_quant(context, {.x = empty, .gamma = tensors.blank(DataType::float32, {0})}, {.quantized = result});
    EXPECT_TRUE(same(read(result.scales), {-INFINITY, -INFINITY}));
  });
}

TEST(OnGpuApi, MxValuesMayLieBeyondBf16) {
  qfuse::Context context = new_context();
  const MatmulCase given{.mode = mode_named("mxfp8"), .rows = {2}, .k = 32, .n = 2, .output = DataType::float32};
  // The first row overflows bf16, and the second vanishes in it.
  reference::Quantized extreme({2, 32}, Scheme::mxfp8);
  reference::Quantized moderate = extreme;
  extreme.codes.at(0, 0) = 448;
  extreme.scales.at(0, 0) = 0x1p127;
  extreme.codes.at(1, 1) = 0x1p-9;
  extreme.scales.at(1, 0) = 0x1p-127;
  moderate.codes.at(0, 0) = 1;
  moderate.scales.at(0, 0) = 0x1p-20;
  moderate.codes.at(1, 1) = 1;
  moderate.scales.at(1, 0) = 0x1p20;
  for (const Layer& layer : {Layer{extreme, moderate}, Layer{moderate, extreme}})
    EXPECT_TRUE(same(run_native(context, given, layer), {448 * 0x1p107, 0, 0, 0x1p-116}));
}

// docs/cuda.md states these bounds.
TEST(OnGpuApi, FloatModesStayWithinTheGpusTolerance) {
  qfuse::Context context = new_context();
  constexpr int64_t kDepth = 300;
  const auto is_fp8 = [](Scheme scheme) {
    return (scheme.type == DataType::e4m3 || scheme.type == DataType::e5m2) &&
           scheme.granularity != qfuse::Granularity::mx;
  };
  for (const Mode& mode : modes()) {
    const MatmulCase given{.mode = mode,
                           .rows = {9},
                           .k = kDepth,
                           .n = 70,
                           .output = DataType::float32,
                           .bias = true,
                           .values = Values::any};
    const Layer layer = given.layer();
    reference::Estimates expected = reference::product(layer);
    const double of_cpu = (kDepth + 8) * reference::kRoundingError;
    const double of_gpu = is_fp8(mode.x) && is_fp8(mode.weight) ? 0x1p-8 : 2 * of_cpu;
    for (double& bound : expected.bounds) bound *= of_gpu / of_cpu;
    const Array result = run_native(context, given, layer);
    EXPECT_TRUE(within(result, expected)) << given;
    EXPECT_TRUE(same(run_native(context, given, layer), result)) << given;
  }
}

TEST(OnGpuApi, WhatOnlyTheCpuHasIsRefused) {
  qfuse::Context context = new_context();
  for (const auto& [mode, words] : {std::pair{"int4", "int4"},
                                    {"int8 groups", "int8 in groups"},
                                    {"int8 groups, zero points", "zero points"},
                                    {"int8 groups x mxfp4", "int8 in groups"}}) {
    const MatmulCase given{.mode = mode_named(mode)};
    EXPECT_TRUE(throws(ErrorCode::unavailable, words, [&] { run_native(context, given, given.layer()); }));
  }
  Tensors tensors;
  const View values = tensors.blank(DataType::float32, {2, 32});
  EXPECT_TRUE(throws(ErrorCode::unavailable, "int4", [&] { quantize(context, values, Scheme::int4); }));
  EXPECT_TRUE(
      throws(ErrorCode::unavailable, "rotation", [&] { quantize(context, values, Scheme::int8.with_rotation()); }));
  const qfuse::Quantized x = quantize(context, values, Scheme::int8);
  const qfuse::Quantized result = allocate(context, {2, 2}, Scheme::int8);
  EXPECT_TRUE(throws(ErrorCode::unavailable, "linear_act_quant",
                     [&] { linear_act_quant(context, x, x, result, {.activation = qfuse::Activation::relu}); }));
  EXPECT_TRUE(throws(ErrorCode::unavailable, "linear_add_norm_quant", [&] {
    linear_add_norm_quant(context, {x, x, tensors.blank(DataType::float32, {2})}, {result});
  }));
}

void expect_all_fail(ErrorCode code, std::string_view part, const std::function<MatmulCase(int rank)>& case_of) {
  on_threads(2, Slots::usual, [&](qfuse::Communicator& comm) {
    qfuse::Context context = new_context();
    const MatmulCase given = case_of(comm.rank());
    EXPECT_TRUE(throws(code, part, [&] { run_native(context, given, given.layer(), &comm); }));
    EXPECT_TRUE(same(run_native(context, given, given.layer()), given.expected())) << "the context must go on working";
  });
}

TEST(OnGpuRanks, FindOutWhenTheyDisagree) {
  expect_all_fail(ErrorCode::ranks_disagree, "6 x 40", [](int rank) { return MatmulCase{.rows = {5 + rank}}; });
  expect_all_fail(ErrorCode::ranks_disagree, "communication scales",
                  [](int rank) { return MatmulCase{.exchange = Exchange::int8, .seed = static_cast<uint64_t>(rank)}; });
}

void add_ones(qfuse::Context context, qfuse::Device device, qfuse::Communicator& comm) {
  Tensors tensors;
  View ones = tensors.add(Array(DataType::float32, {300}, 1));
  ones.device = device;
  all_reduce(context, comm, ones, ones);
}

TEST(OnGpuRanks, DoNotMixWithRanksOnTheCpu) {
  on_threads(2, Slots::usual, [](qfuse::Communicator& comm) {
    const qfuse::Device device = comm.rank() == 0 ? qfuse::Device{} : test_device();
    EXPECT_TRUE(throws(ErrorCode::ranks_disagree, "on a GPU",
                       [&] { add_ones(qfuse::Context({.device = device}), device, comm); }));
  });
}

TEST(OnGpuRanks, NameAPeerThatLeavesOrStalls) {
  const Variable timeout("HCCL_EXEC_TIMEOUT", "0.1");
  auto group = qfuse::Communicator::for_threads(2);
  const auto call = [&] { add_ones(new_context(), test_device(), group[0]); };
  EXPECT_TRUE(throws(ErrorCode::timeout, "rank 1", call));
  group = qfuse::Communicator::for_threads(2);
  group.pop_back();
  EXPECT_TRUE(throws(ErrorCode::peer_lost, "rank 1", call));
}

TEST(OnGpuProcesses, AreRefused) {
  on_ranks(Launch::processes, 2, [](const Member& member) {
    auto comm = member.join();
    EXPECT_TRUE(throws(ErrorCode::unavailable, "must be threads of one process",
                       [&] { add_ones(new_context(), test_device(), comm); }));
  });
}

}  // namespace
}  // namespace support
