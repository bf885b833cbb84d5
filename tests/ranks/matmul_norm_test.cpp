// The matmul that ends in a norm, alone and on each transport.
#include "support/checks.h"
#include "support/fused.h"
#include "support/launch.h"

namespace support {
namespace {

SUITE_ON_EACH_LAUNCH(MatmulNormRanks);

constexpr std::array kTokenSchemes{Scheme::int8,
                                   Scheme::int8_group,
                                   Scheme::mxfp4,
                                   Scheme::fp8_e4m3,
                                   Scheme::mxfp8_ceil,
                                   Scheme::fp8_block.for_activations(),
                                   Scheme::int8.with_rotation()};

NormCase random_norm_case(uint64_t seed, int64_t most_rows) {
  Random random(seed);
  const auto one_of = [&](const auto& choices) { return choices[random.between(0, std::ssize(choices) - 1)]; };
  const int64_t rows = random.between(0, most_rows);
  return {{.mode = one_of(modes()),
           .rows = rows % 2 == 0 ? Dims{2, rows / 2} : Dims{rows},
           .k = 2 * random.between(1, 20),
           .n = 2 * random.between(1, 200),
           .layout = one_of(std::array{WeightLayout::packed, WeightLayout::transposed}),
           .output = one_of(std::array{DataType::float32, DataType::float16, DataType::bfloat16}),
           .exchange = static_cast<Exchange>(random.between(0, 2)),
           .bias = seed % 2 == 0,
           .strided = seed % 3 == 0,
           .seed = seed},
          one_of(kTokenSchemes),
          static_cast<qfuse::Norm>(random.between(0, 1)),
          static_cast<Residual>(random.between(0, 3)),
          seed % 4 != 0};
}

TEST(MatmulNorm, HasTheBitsOfTwoCallsAlone) {
  qfuse::Context context({.threads = 3});
  for (uint64_t seed = 1; seed <= 30; ++seed) expect_as_two_calls(context, random_norm_case(seed, 9));
  expect_as_two_calls(context, {{.rows = {1031}, .k = 4, .n = 34}});
  expect_as_two_calls(context, {{.rows = {2}, .k = 4, .n = 16500}, Scheme::mxfp8});
}

TEST(MatmulNorm, HasTheBitsOfTwoCallsThroughManyRounds) {
  for (const int ranks : {1, 2, 3, 5}) {
    for (const Slots slots : {Slots::small, Slots::usual}) {
      on_threads(ranks, slots, [&](qfuse::Communicator& comm) {
        qfuse::Context context({.threads = 1 + comm.rank() % 2});
        for (uint64_t seed = 1; seed <= 12; ++seed)
          expect_as_two_calls(context, random_norm_case(seed + 100ULL * ranks, slots == Slots::small ? 25 : 7), &comm);
      });
    }
  }
}

TEST_P(MatmulNormRanks, SplitOneRowAndManyBands) {
  on_ranks(GetParam(), 3, [](const Member& member) {
    auto comm = member.join();
    qfuse::Context context;
    for (const auto [m, n] : {std::array{1, 96}, {700, 520}})
      expect_as_two_calls(context,
                          {.matmul = {.rows = {m}, .k = 4, .n = n, .output = DataType::float32},
                           .scheme = Scheme::int8_group,
                           .residual = Residual::own_rows,
                           .split_rows = true},
                          &comm);
  });
}

// Makes a call with rows split, with what `change` makes of the arguments.
void call_changed(
    qfuse::Communicator* comm,
    const std::function<void(qfuse::LinearNormInputs&, qfuse::LinearNormOutputs&, qfuse::LinearNormOptions&)>& change) {
  qfuse::Context context;
  const MatmulCase given{.rows = {200}, .k = 8, .n = 256};
  Tensors tensors;
  const Operands operands(context, given, given.layer(), tensors);
  qfuse::LinearNormInputs inputs{.x = operands.x,
                                 .weight = operands.weight,
                                 .gamma = tensors.add(Array(given.output, {given.n}, 1)),
                                 .residual = tensors.add(Array(given.output, given.output_shape(), 1))};
  qfuse::LinearNormOutputs outputs{blank_tokens(tensors, given.output_shape(), Scheme::int8, Layout::contiguous)};
  const View codes = outputs.quantized.codes;
  qfuse::LinearNormOptions options{.comm = comm, .split_rows = true};
  change(inputs, outputs, options);
  try {
    linear_add_norm_quant(context, inputs, outputs, options);
  } catch (const qfuse::Error&) {
    EXPECT_TRUE(is_blank(codes));
    throw;
  }
}

TEST_P(MatmulNormRanks, RefuseToDifferInWhatTheyComputeForEachOther) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    auto comm = member.join();
    EXPECT_TRUE(throws(qfuse::ErrorCode::ranks_disagree, "to rotated int8 codes", [&] {
      call_changed(&comm, [&](auto& /*inputs*/, auto& outputs, auto& /*options*/) {
        outputs.quantized.rotated = member.rank == 1;
      });
    }));
  });
}

TEST_P(MatmulNormRanks, HearOfAPeersBadArgument) {
  on_ranks(GetParam(), 2, [](const Member& member) {
    auto comm = member.join();
    const auto code = member.rank == 1 ? qfuse::ErrorCode::invalid_argument : qfuse::ErrorCode::peer_lost;
    EXPECT_TRUE(throws(code, "residual has shape (7, 256), but must have", [&] {
      call_changed(&comm, [&](auto& inputs, auto& /*outputs*/, auto& /*options*/) {
        if (member.rank == 1) inputs.residual->shape[0] = 7;
      });
    }));
  });
}

TEST(MatmulNorm, NoticesAPeerThatLeavesOrSplitsOtherwise) {
  on_threads(2, Slots::usual, [](qfuse::Communicator& comm) {
    if (comm.rank() == 1) return;
    EXPECT_TRUE(throws(qfuse::ErrorCode::peer_lost, "rank 1", [&] { call_changed(&comm, [](auto&... /*all*/) {}); }));
  });
  on_threads(2, Slots::usual, [](qfuse::Communicator& comm) {
    EXPECT_TRUE(throws(qfuse::ErrorCode::ranks_disagree, "norm by rows", [&] {
      call_changed(&comm,
                   [&](auto& /*inputs*/, auto& /*outputs*/, auto& options) { options.split_rows = comm.rank() == 0; });
    }));
  });
}

TEST(MatmulNorm, RefusesBadArgumentsByName) {
  const auto refused = [](std::string_view text, const auto& change) {
    return refuses(text, [&] { call_changed(nullptr, change); });
  };
  EXPECT_TRUE(refused("gamma has shape (255)", [](auto& inputs, auto&... /*rest*/) { inputs.gamma.shape[0] = 255; }));
  EXPECT_TRUE(refused("residual has type float16",
                      [](auto& inputs, auto&... /*rest*/) { inputs.residual->type = DataType::float16; }));
  EXPECT_TRUE(refused("epsilon is 0", [](auto& /*inputs*/, auto& /*outputs*/, auto& options) { options.epsilon = 0; }));
  EXPECT_TRUE(refused("quantized.codes overlaps residual", [](auto& inputs, auto& outputs, auto& /*options*/) {
    outputs.quantized.codes.data = inputs.residual->data;
  }));
  EXPECT_TRUE(refuses("rank is 2", [] { qfuse::own_rows(5, 2, 2); }));
}

}  // namespace
}  // namespace support
