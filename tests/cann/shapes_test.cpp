// Calls that are about shapes alone: reordering axes, and tensors without elements.
#include "support/cann_block.h"
#include "support/cann_operator.h"

namespace support {
namespace {

using enum DataType;

TEST(Permute, MovesEachElementAndChecksItsAxes) {
  using Axes = std::unique_ptr<aclIntArray, decltype(&aclDestroyIntArray)>;
  const auto permute = [](const View& from, const std::vector<int64_t>& dims, const View& to) {
    const Axes axes(aclCreateIntArray(dims.data(), dims.size()), aclDestroyIntArray);
    return ACLNN(Permute, from, axes.get(), to);
  };
  Tensors tensors;
  const Array x = Random(1).normal(float16, {300, 2, 3});
  const View self = tensors.add(x, Layout::padded);
  const View out = tensors.blank(float16, {2, 3, 300}, Layout::scattered);
  EXPECT_TRUE(permute(self, {1, 0}, out).refused("dims has 2 values"));
  EXPECT_TRUE(permute(self, {1, 3, 0}, out).refused("dims[1] is 3"));
  EXPECT_TRUE(permute(self, {1, -2, 0}, out).refused("dims has axis 1 twice"));
  EXPECT_TRUE(permute(self, {2, 1, 0}, out).refused("out has shape"));
  permute(self, {1, -1, 0}, out).run();
  std::vector<double> wanted(x.values.size());
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = x.values[i % 300 * 6 + i / 300];
  EXPECT_TRUE(same(read(out), wanted));
}

TEST(BlockShapes, EmptyTensorsSucceed) {
  Tensors tensors;
  const auto none = [&](DataType type, const Dims& shape) { return tensors.blank(type, shape); };
  const View scales = tensors.blank(float32, {2});
  ACLNN(DynamicQuant, none(float16, {2, 0}), nullptr, none(int8, {2, 0}), scales).run();
  EXPECT_TRUE(same(read(scales), {0, 0}));
  ACLNN(DynamicMxQuant, none(float16, {2, 0}), -1, nullptr, 40, 32, 0, none(e2m1, {2, 0}), none(e8m0, {2, 0, 2})).run();
  ACLNN(SwiGlu, none(float32, {0, 4}), -1, none(float32, {0, 2})).run();
  const View rstd = tensors.blank(float32, {1, 1});
  const View empty = none(float16, {1, 0});
  ACLNN(AddRmsNorm, empty, empty, none(float16, {0}), 1e-6, empty, rstd, empty).run();
  EXPECT_TRUE(same(read(rstd), std::vector<double>{NAN}));
}

}  // namespace
}  // namespace support
