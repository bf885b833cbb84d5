// One strided tensor among contiguous ones, which must keep the call off any path that is only for those.
#include "support/cann_matmul.h"
#include "support/cann_norm.h"

namespace support {
namespace {

// The same values as the right half of a tensor twice as wide, or for a vector as every other element.
void move_into_wider(Tensors& tensors, Description& tensor) {
  const Array values = read(*tensor.view);
  Dims wide = values.shape;
  wide.back() *= 2;
  View view = tensors.blank(values.type, wide);
  view.shape = values.shape;
  if (view.rank() == 1) {
    view.strides = {2};
  } else {
    view.data = static_cast<std::byte*>(view.data) + values.columns() * reference::bit_count(values.type) / 8;
  }
  write(view, values);
  tensor = view;
}

TEST(Strides, CountInEachTensorOfANorm) {
  for (const std::string_view mode : {"static", "dynamic"}) {
    Random random(1);
    auto inputs = random_norm_inputs(random, DataType::bfloat16, {4, 64});
    inputs.bias = random.normal(DataType::bfloat16, {4, 64});
    const Array scales = random.uniform(DataType::bfloat16, {64}, 0.02, 0.04);
    const auto results_with = [&](size_t strided) {
      NormCall call(inputs, mode.data());
      for (Description& each : call.scales) each = call.tensors.add(scales);
      const std::array all{&call.x1,       &call.x2,        &call.gamma,         &call.beta,
                           &call.bias,     &call.scales[0], &call.scales[1],     &call.sum,
                           &call.codes[0], &call.codes[1],  &call.row_scales[0], &call.row_scales[1]};
      if (strided < all.size()) move_into_wider(call.tensors, *all.at(strided));
      call.run();
      return std::array{read(*call.sum.view), read(*call.codes[0].view), read(*call.codes[1].view),
                        read(*call.row_scales[0].view), read(*call.row_scales[1].view)};
    };
    constexpr size_t kTensors = 12;
    const auto contiguous = results_with(kTensors);
    for (size_t strided = 0; strided < kTensors; ++strided) {
      const auto results = results_with(strided);
      for (size_t output = 0; output < results.size(); ++output)
        EXPECT_TRUE(same(results.at(output), contiguous.at(output))) << mode << ", tensor " << strided;
    }
  }
}

TEST(Strides, CountInEachTensorOfAMatmulOrAreRefused) {
  using Call = MatmulCall;
  const auto ranks = local_ranks(1);
  for (const Exchange exchange : {Exchange::plain, Exchange::int8}) {
    const MatmulCase given{.rows = {4},
                           .k = 64,
                           .n = 64,
                           .layout = WeightLayout::plain,
                           .exchange = exchange,
                           .bias = true,
                           .addend = true};
    for (const auto tensor : {&Call::x1, &Call::x2, &Call::bias, &Call::x3, &Call::x1_scale, &Call::x2_scale,
                              &Call::comm_scale1, &Call::comm_scale2, &Call::output}) {
      Call call(given, ranks[0]);
      if (!(call.*tensor).view) continue;
      move_into_wider(call.tensors, call.*tensor);
      if (tensor == &Call::x1 || tensor == &Call::x2) {
        EXPECT_TRUE(failed(call.plan(), 161002, "has strides (128, 1)"));
      } else {
        EXPECT_TRUE(same(call.run(ranks[0].stream), given.expected())) << given;
      }
    }
  }
}

}  // namespace
}  // namespace support
