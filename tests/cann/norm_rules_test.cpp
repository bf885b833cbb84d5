// What CANN's norm refuses, and its empty cases.
#include <cmath>

#include "support/cann_norm.h"
#include "support/environment.h"

namespace support {
namespace {

NormCall good_norm_call(const char* mode, const Dims& shape = {3, 4, 8}) {
  Random random(1);
  NormCall call(random_norm_inputs(random, DataType::float16, shape), mode);
  call.scales[0] = call.gamma;
  return call;
}

void expect_norm_refused(const char* mode, std::string_view words, void (*change)(NormCall&), int status = 161002) {
  NormCall call = good_norm_call(mode);
  const View codes = *call.codes[0].view;
  change(call);
  EXPECT_TRUE(failed(call.plan(), status, words));
  EXPECT_TRUE(is_blank(codes));
}

TEST(NormRules, NullArguments) {
  expect_norm_refused(
      "static", "x1 is null", [](NormCall& c) { c.x1 = {}; }, 161001);
  expect_norm_refused(
      "static", "x2 is null", [](NormCall& c) { c.x2 = {}; }, 161001);
  expect_norm_refused(
      "static", "gamma is null", [](NormCall& c) { c.gamma = {}; }, 161001);
  expect_norm_refused(
      "static", "beta is null", [](NormCall& c) { c.beta = {}; }, 161001);
  expect_norm_refused(
      "static", "y2Out is null", [](NormCall& c) { c.codes[1] = {}; }, 161001);
  expect_norm_refused(
      "static", "xOut is null", [](NormCall& c) { c.sum = {}; }, 161001);
  expect_norm_refused(
      "static", "outScales2Out is null", [](NormCall& c) { c.row_scales[1] = {}; }, 161001);
  expect_norm_refused(
      nullptr, "quantMode is null", [](NormCall& /*c*/) {}, 161001);
}

TEST(NormRules, Options) {
  expect_norm_refused("Static", "quantMode is \"Static\"", [](NormCall& /*c*/) {});
  expect_norm_refused("static", "epsilon is 0", [](NormCall& c) { c.epsilon = 0; });
  expect_norm_refused("static", "epsilon is", [](NormCall& c) { c.epsilon = 1e-60; });
  expect_norm_refused("static", "epsilon is", [](NormCall& c) { c.epsilon = NAN; });
  expect_norm_refused("static", "scales1 is null", [](NormCall& c) { c.scales[0] = {}; });
  expect_norm_refused("static", "zeroPoints2 is given", [](NormCall& c) { c.zero_points = {c.beta, c.beta}; });
  expect_norm_refused("static", "zeroPoints2 is null", [](NormCall& c) { c.zero_points[0] = c.scales[1] = c.beta; });
  expect_norm_refused("dynamic", "zeroPoints1 is given", [](NormCall& c) { c.zero_points[0] = c.beta; });
  expect_norm_refused("dynamic", "scales2 is given", [](NormCall& c) { std::swap(c.scales[0], c.scales[1]); });
  const Setting profile("QFUSE_SOC", "Ascend910B");
  expect_norm_refused("static", "Ascend910B", [](NormCall& /*c*/) {});
}

TEST(NormRules, TypesAndShapes) {
  using enum DataType;
  expect_norm_refused("dynamic", "x1 has type FLOAT,", [](NormCall& c) { c.x1->type = float32; });
  expect_norm_refused("static", "x2 has type", [](NormCall& c) { c.x2->type = bfloat16; });
  expect_norm_refused("static", "scales1 has type", [](NormCall& c) { c.scales[0]->type = bfloat16; });
  expect_norm_refused("dynamic", "scales1 has type", [](NormCall& c) { c.scales[0]->type = float32; });
  expect_norm_refused("static", "y1Out has type", [](NormCall& c) { c.codes[0]->type = uint8; });
  expect_norm_refused("static", "outScales1Out has type", [](NormCall& c) { c.row_scales[0]->type = float16; });
  expect_norm_refused("static", "x2 has shape", [](NormCall& c) { c.x2 = c.gamma; });
  expect_norm_refused("static", "gamma has shape", [](NormCall& c) { c.gamma->shape[0] = 4; });
  expect_norm_refused("dynamic", "gamma has shape", [](NormCall& c) { c.gamma = c.x1; });
  expect_norm_refused("static", "beta has shape", [](NormCall& c) { c.beta = c.x1; });
  expect_norm_refused("static", "bias has shape", [](NormCall& c) { c.bias = View(c.x1->data, float16, {4, 8}); });
  expect_norm_refused("static", "y1Out has shape", [](NormCall& c) { c.codes[0]->shape[0] = 2; });
  expect_norm_refused("dynamic", "outScales1Out has shape", [](NormCall& c) { c.row_scales[0]->shape[1] = 1; });
  expect_norm_refused("static", "xOut has strides", [](NormCall& c) { c.sum->strides[0] = 0; });
}

TEST(NormRules, NoRowsAndEmptyRowsSucceed) {
  good_norm_call("dynamic", {0, 8}).run();
  const NormCall call = good_norm_call("dynamic", {2, 0});
  call.run();
  EXPECT_TRUE(same(read(*call.row_scales[0].view), {-INFINITY, -INFINITY}));
}

}  // namespace
}  // namespace support
