// What the stand-in finds in a kernel's blocks: races, and how many instructions they take.
#include "qfuse/qfuse.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/gpu/host_work.h"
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

  std::function<void()> normalizing(const Dims& shape, qfuse::Norm norm) {
    const Dims row{shape.back()};
    return [this, norm, inputs = qfuse::NormInputs{normal(shape), normal(shape), normal(row), normal(row)},
            outputs = qfuse::NormOutputs{.quantized = allocate(context, shape, Scheme::int8), .sum = normal(shape)}] {
      add_norm_quant(context, inputs, outputs, {.norm = norm});
    };
  }

  std::function<void()> multiplying(int64_t m, int64_t k, int64_t n, Scheme scheme) {
    return [this, x = quantize(context, normal({m, k}), scheme.for_activations()),
            weight = pack(context, quantize(context, normal({n, k}), scheme)),
            output = tensors.blank(DataType::bfloat16, {m, n})] { linear(context, x, weight, output); };
  }

  static double instructions_for_each(int64_t elements, const std::function<void()>& call) {
    return static_cast<double>(counts_of(call).instructions) / static_cast<double>(elements);
  }

  View normal(const Dims& shape) { return tensors.add(random.normal(DataType::bfloat16, shape)); }

  qfuse::Context context = new_context();
  Tensors tensors;
  Random random{1};
};

TEST_F(OnGpuBlocks, ARemovedBarrierIsCaught) {
  expect_each_barrier_to_be_missed(2, quantizing({20, 256}, Scheme::fp8_block));
  expect_each_barrier_to_be_missed(2, normalizing({1, 2048}, qfuse::Norm::layer));
  expect_each_barrier_to_be_missed(1, multiplying(1, 512, 16, Scheme::mxfp4));
}

// An H100 issues about 11 instructions for each byte that its memory moves, so these keep memory the limit.
TEST_F(OnGpuBlocks, KernelsKeepToTheirInstructionBudgets) {
  constexpr int64_t kWidth = 4096;
  for (const auto norm : {qfuse::Norm::layer, qfuse::Norm::rms})
    EXPECT_LE(instructions_for_each(kWidth, normalizing({1, kWidth}, norm)), 25);
  for (const Scheme scheme : {Scheme::int8, Scheme::fp8_e4m3})
    EXPECT_LE(instructions_for_each(kWidth, quantizing({1, kWidth}, scheme)), 15);
}

TEST_F(OnGpuBlocks, TheEpilogueOfALargeInt8ProductKeepsToItsBudget) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kColumns = 256;
  const auto matrix = [&](DataType type, const Dims& shape, int column_axes) {
    return qfuse::Matrix(tensors.add(Array(type, shape, 1)), column_axes);
  };
  const qfuse::Chunk chunk{{0, kRows}, {0, kColumns}};
  qfuse::cuda::AlignedEpilogueJob job({{.totals = matrix(DataType::int32, {kRows, kColumns}, 1),
                                        .held = chunk,
                                        .column_scales = matrix(DataType::float32, {kColumns}, 1),
                                        .row_scales = matrix(DataType::float32, {kRows}, 0)},
                                       {.output = matrix(DataType::bfloat16, {kRows, kColumns}, 1)},
                                       chunk});
  job.tile_rows = qfuse::cuda::AlignedEpilogueJob::rows_of_tile({{0, 4096}, {0, 4096}});
  EXPECT_LE(static_cast<double>(run_on_host(job, 90, {}).instructions) / (kRows * kColumns), 10);
}

// Nothing is decoded into memory first, so the call is one kernel. Its budget is the time of one byte a weight.
TEST_F(OnGpuBlocks, AFewRowsReadTheWeightsAsTheyArePacked) {
  constexpr int64_t kWeights = int64_t{16} * 4096;
  for (const Scheme scheme : {Scheme::int8, Scheme::fp8_e4m3, Scheme::fp8_block, Scheme::mxfp8, Scheme::mxfp4})
    EXPECT_LE(instructions_for_each(kWeights, multiplying(1, 4096, 16, scheme)), 11);
}

}  // namespace
}  // namespace support
