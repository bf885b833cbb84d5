// Random modes, shapes, layouts and rank counts against the reference, through both doors.
#include <rapidcheck.h>

#include "support/cann_matmul.h"
#include "support/devices.h"
#include "support/launch.h"

namespace support {
namespace {

int64_t pick(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

template <typename T>
T pick_from(const std::vector<T>& choices) {
  return choices[pick(0, std::ssize(choices) - 1)];
}

MatmulCase pick_case() {
  using enum DataType;
  MatmulCase given{.mode = modes()[pick(0, std::ssize(modes()) - 1)], .rows = {pick(1, pick_from<int>({3, 20, 140}))}};
  if (pick(0, 3) == 0) given.rows = {pick(1, 3), given.rows[0]};
  given.k = pick(1, pick_from<int>({10, 300}));
  if (given.mode.has_4_bits()) given.k += given.k % 2;
  given.n = pick(1, pick_from<int>({10, 300}));
  given.output = pick_from<DataType>({bfloat16, float16, float32});
  given.exchange = pick_from<Exchange>({Exchange::plain, Exchange::int8, Exchange::fp8});
  given.bias = pick(0, 1) == 1;
  given.addend = pick(0, 1) == 1;
  given.strided = pick(0, 1) == 1;
  given.seed = pick(0, 1 << 20);
  return given;
}

// The nearest case that CANN's rules allow.
MatmulCase for_cann(MatmulCase given) {
  using enum WeightLayout;
  const Mode& mode = given.mode;
  const bool fp8_token = mode.x == Scheme::fp8_e4m3 || mode.x == Scheme::fp8_e5m2;
  if (given.exchange != Exchange::plain)
    given.exchange = mode.integer() ? Exchange::int8 : fp8_token ? Exchange::fp8 : Exchange::plain;
  if (mode.integer() && given.output == DataType::float32) given.output = DataType::float16;
  given.bias = given.bias && !mode.blocks();
  if (mode.x.type == DataType::e2m1) {
    given.k |= 32;
    given.k += given.k % 32 == 0 ? 2 : 0;
  } else {
    given.layout = mode.mx() ? pick_from<WeightLayout>({transposed, transposed_nz})
                             : pick_from<WeightLayout>({transposed, plain, transposed_nz, plain_nz});
  }
  return given;
}

// RC_PARAMS in the environment chooses another seed or count.
void check_property(void (*property)()) {
  setenv("RC_PARAMS", "seed=1 max_success=120 noshrink=1", 0);
  EXPECT_TRUE(rc::check(property));
}

TEST(MatmulProperty, TheNativeDoorMatchesTheReference) {
  check_property([] {
    MatmulCase given = pick_case();
    given.layout = pick_from<WeightLayout>({WeightLayout::transposed, WeightLayout::packed, WeightLayout::plain});
    RC_PRE(given.layout != WeightLayout::plain || reference::bit_count(given.mode.weight.type) == 8);
    const int ranks = pick_from<int>({1, 2, 3, 5, 8});
    const Array expected = given.expected(ranks);
    on_threads(ranks, pick_from<Slots>({Slots::small, Slots::usual}), [&](qfuse::Communicator& comm) {
      qfuse::Context context = new_context(comm.rank() % 3 + 1);
      EXPECT_TRUE(same(run_native(context, given, given.layer(comm.rank()), &comm), expected))
          << given << ", ranks " << ranks;
    });
    RC_ASSERT_FALSE(testing::Test::HasFailure());
  });
}

TEST(MatmulProperty, TheCannDoorMatchesTheReference) {
  check_property([] {
    const MatmulCase given = for_cann(pick_case());
    RC_PRE(given.mode.in_cann);
    const int ranks = 1 << pick(0, 3);
    const Array expected = given.expected(ranks);
    for (const Array& output : run_cann(given, ranks))
      EXPECT_TRUE(same(output, expected)) << given << ", ranks " << ranks;
    RC_ASSERT_FALSE(testing::Test::HasFailure());
  });
}

TEST(MatmulProperty, BothDoorsGiveTheSameBitsForAnyCodes) {
  check_property([] {
    MatmulCase given = for_cann(pick_case());
    RC_PRE(given.mode.in_cann);
    given.values = Values::any;
    const Array through_cann = run_cann(given, 1)[0];
    given.layout = WeightLayout::packed;
    qfuse::Context context = new_context();
    EXPECT_TRUE(same(run_native(context, given, given.layer()), through_cann)) << given;
    RC_ASSERT_FALSE(testing::Test::HasFailure());
  });
}

}  // namespace
}  // namespace support
