// The exchanges' kernels, between threads.
#include <cmath>

#include "support/checks.h"
#include "support/cpus.h"
#include "support/launch.h"
#include "support/layers.h"

namespace support {
namespace {

SUITE_ON_EACH_VECTOR_WIDTH(Codec);

constexpr std::array kFloatTypes{DataType::float32, DataType::float16, DataType::bfloat16};
constexpr std::array kExchanges{Exchange::plain, Exchange::int8, Exchange::fp8};

// Every rank's result is the reference's, which is returned.
Array expect_all_reduce(const std::vector<Array>& inputs, const reference::Exchange& exchange) {
  std::vector<reference::Partial> partials;
  partials.reserve(inputs.size());
  for (const Array& input : inputs) partials.push_back({input});
  Array expected = reference::all_reduce(partials, exchange);
  on_threads(static_cast<int>(inputs.size()), Slots::small, [&](qfuse::Communicator& comm) {
    qfuse::Context context = new_context(1);
    Tensors tensors;
    qfuse::AllReduceOptions options{.exchange = exchange.kind};
    if (exchange.kind == Exchange::int8)
      options.exchange_scales = {tensors.add(exchange.partial_steps), tensors.add(exchange.sum_steps)};
    const View input = tensors.add(inputs[comm.rank()]);
    const View output = comm.rank() == 0 ? input : tensors.blank(input.type, input.shape, Layout::scattered);
    all_reduce(context, comm, input, output, options);
    EXPECT_TRUE(same(read(output), expected))
        << "exchange " << static_cast<int>(exchange.kind) << ", type " << static_cast<int>(input.type);
  });
  return expected;
}

TEST_P(Codec, EveryExchangeFollowsAProduct) {
  for (const auto* name : {"int8 token", "e5m2 token"}) {
    for (const DataType output : kFloatTypes) {
      for (const Exchange exchange : kExchanges) {
        for (const bool addend : {false, true}) {
          const MatmulCase given{.mode = mode_named(name),
                                 .rows = {9},
                                 .k = 20,
                                 .n = 301,
                                 .output = output,
                                 .exchange = exchange,
                                 .addend = addend};
          const Array expected = given.expected(3);
          on_threads(3, Slots::small, [&](qfuse::Communicator& comm) {
            qfuse::Context context = new_context();
            EXPECT_TRUE(same(run_native(context, given, given.layer(comm.rank()), &comm), expected)) << given;
          });
          EXPECT_TRUE(same(run_native(context(), given, given.layer()), given.expected())) << given;
        }
      }
    }
  }
}

TEST_P(Codec, EveryExchangeTakesAnyValues) {
  Random random(1);
  for (const DataType type : kFloatTypes) {
    for (const Exchange kind : kExchanges) {
      std::vector<Array> inputs{random.any_codes(type, {12, 1029}), random.any_codes(type, {12, 1029})};
      inputs[0].at(0, 3) = NAN;
      inputs[1].at(1, 1028) = -INFINITY;
      // Tiles of subnormal numbers, and of zeros.
      for (Array& input : inputs) {
        for (int column = 0; column < 128; ++column) {
          input.at(2, column) = reference::value_of(type, random.between(0, 127));
          input.at(3, column) = -0.0;
        }
      }
      expect_all_reduce(inputs, {kind, type, random.any_codes(type, {1029}), random.any_codes(type, {1029})});
    }
  }
}

TEST_P(Codec, TheInt8ExchangeRoundsThroughFp16AndDoesNotWrap) {
  const Array unit(DataType::float32, {4}, 1);
  const Array input = array_of(DataType::float32, {4}, {64.51, 2.5, 1e9, NAN});
  EXPECT_TRUE(same(expect_all_reduce({input}, {Exchange::int8, DataType::float32, unit, unit}), {64, 2, 127, 0}));
  const Array wide(DataType::float32, {4}, 4);
  EXPECT_TRUE(same(expect_all_reduce({4, input}, {Exchange::int8, DataType::float32, unit, wide}), {256, 8, 508, 0}));
}

TEST_P(Codec, ABf16SumDoesNotPassThroughFp16) {
  for (const Exchange kind : {Exchange::plain, Exchange::fp8}) {
    const Array sum = expect_all_reduce({2, Array(DataType::bfloat16, {3}, 1e30)}, {kind, DataType::bfloat16});
    EXPECT_NEAR(sum.values[0], 2e30, 2e28);
  }
}

TEST_P(Codec, AnAllZeroFp8TileGivesZeros) {
  EXPECT_TRUE(same(expect_all_reduce({2, Array(DataType::float32, {130})}, {Exchange::fp8}), std::vector<double>(130)));
  Array values(DataType::float32, {3, 130}, 448);
  std::fill_n(&values.at(1, 0), 128, 0);
  const Array sum = expect_all_reduce({2, values}, {Exchange::fp8});
  for (double& value : values.values) value *= 2;
  EXPECT_TRUE(same(sum, values));
}

// With any finite value beside it, zero times an infinite scale would give the NaN by chance.
TEST_P(Codec, AnFp8TileOfInfinitiesGivesNan) {
  const Array sum = expect_all_reduce({2, Array(DataType::float32, {129}, INFINITY)}, {Exchange::fp8});
  EXPECT_TRUE(same(sum, std::vector<double>(129, NAN)));
}

TEST_P(Codec, ALayersBiasAndResidualCountOnce) {
  for (const DataType type : kFloatTypes) {
    const MatmulCase given{.rows = {37}, .n = 301, .output = type};
    Random random(2);
    const Array bias = random.normal(DataType::float16, {given.n}, 100);
    const Array residual = random.normal(type, given.output_shape());
    for (const int ranks : {1, 2}) {
      Array expected = given.expected(ranks);
      for (int64_t i = 0; i < expected.size(); ++i) {
        expected.values[i] = reference::rounded(type, expected.cyclic(i) + bias.cyclic(i) + residual.cyclic(i));
      }
      on_threads(ranks, Slots::small, [&](qfuse::Communicator& comm) {
        qfuse::Context context = new_context();
        Tensors tensors;
        const Layer layer = given.layer(comm.rank());
        const View output = tensors.add(residual, Layout::padded);
        linear(context, tensors.add(layer.x), tensors.add(layer.weight), output,
               {.bias = tensors.add(bias), .residual = output, .comm = ranks > 1 ? &comm : nullptr});
        EXPECT_TRUE(same(read(output), expected));
      });
    }
  }
}

TEST_P(Codec, ACopyPastTheCachesTakesAnyAlignmentAndLength) {
  const qfuse::cpu::Kernels& kernels = kernel_sets().at(GetParam()).kernels;
  std::array<std::byte, 300> source{};
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i % 251 + 1);
  for (const int offset : {0, 1, 36, 63}) {
    for (const int bytes : {0, 5, 64, 127, 300}) {
      alignas(64) std::array<std::byte, 400> target{};
      auto expected = target;
      std::copy_n(source.begin(), bytes, expected.begin() + offset);
      kernels.copy_past_caches(source.data(), bytes, target.data() + offset);
      kernels.finish_stores();
      EXPECT_TRUE(target == expected) << bytes << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace support
