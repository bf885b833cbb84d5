// What the stand-in finds in a kernel's blocks: races, and how many instructions they take.
#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/gpu/stand_in.h"
#include "support/layers.h"

namespace support {
namespace {

class OnGpuBlocks : public testing::Test {
 protected:
  void SetUp() override {
    if (stand_in() == nullptr) GTEST_SKIP() << "only the stand-in can tell";
  }
  void TearDown() override {
    if (stand_in() != nullptr) stand_in()->removed_barrier.reset();
  }

  // For a call that is one kernel.
  static ptx::Counts counts_of(const std::function<void()>& call) {
    stand_in()->launches.clear();
    call();
    EXPECT_EQ(stand_in()->launches.size(), 1);
    return stand_in()->launches.at(0);
  }

  static void expect_each_barrier_to_be_missed(int barriers, const std::function<void()>& call) {
    ASSERT_EQ(counts_of(call).barriers, barriers);
    for (int barrier = 0; barrier < barriers; ++barrier) {
      stand_in()->removed_barrier = barrier;
      std::string fault;
      try {
        call();
      } catch (const std::logic_error& error) {
        fault = error.what();
      }
      EXPECT_TRUE(mentions(fault, "a race in shared memory")) << "without barrier " << barrier;
    }
    stand_in()->removed_barrier.reset();
  }

  std::function<void()> quantizing(const Dims& shape, Scheme scheme) {
    return [this, values = normal(shape), result = allocate(context, shape, scheme)] {
      quantize(context, values, result);
    };
  }

  View normal(const Dims& shape) { return tensors.add(random.normal(DataType::bfloat16, shape)); }

  qfuse::Context context = new_context();
  Tensors tensors;
  Random random{1};
};

TEST_F(OnGpuBlocks, ARemovedBarrierIsCaught) {
  expect_each_barrier_to_be_missed(2, quantizing({20, 256}, Scheme::fp8_block));
}

}  // namespace
}  // namespace support
