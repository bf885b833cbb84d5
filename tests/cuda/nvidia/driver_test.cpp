// The calls to CUDA and cuBLASLt, as far as they can be followed without a GPU.
#include "cuda/driver.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include "cuda/nvidia/fake_cuda.h"

// NOLINTNEXTLINE(readability-redundant-declaration): only where the sources are united.
extern "C" const qfuse::cuda::DriverEntry qfuse_cuda_entry;

namespace support {
namespace {

using namespace qfuse::cuda;
using qfuse::DataType;

class NvidiaCalls : public testing::Test {
 protected:
  NvidiaCalls() { fake_cuda = {}; }

  static Gemm gemm_of(DataType x, DataType weight) {
    return {{nullptr, x, 8, 272},
            {nullptr, weight, 24, 288},
            256,
            nullptr,
            x == DataType::int8 ? DataType::int32 : DataType::float32,
            24};
  }

  void use_everything_on(int gpu) {
    const Memory memory = driver.allocate(gpu, 1);
    const Memory pinned = driver.allocate_pinned(gpu, 1);
    const auto queue = driver.open_queue(gpu, std::nullopt);
    const auto event = driver.make_event(gpu);
    driver.locate(memory.get());
    driver.memory_use(gpu);
    queue->fill(memory.get(), 0, 1);
    queue->copy(pinned.get(), memory.get(), 1);
    queue->launch(ReduceJob{});
    queue->multiply(gemm_of(DataType::int8, DataType::int8));
    queue->record(*event);
    queue->wait(*event);
    queue->synchronize();
    std::ignore = event->milliseconds_since(*event);
  }

  Driver& driver = qfuse_cuda_entry();
};

TEST_F(NvidiaCalls, TouchNoOtherGpuAndLeaveTheThreadAsItWas) {
  for (const std::optional<int> before : {std::optional<int>(), std::optional(0), std::optional(1)}) {
    fake_cuda.current = before;
    use_everything_on(1);
    EXPECT_EQ(fake_cuda.started, std::set{1});
    EXPECT_EQ(fake_cuda.current, before);
    EXPECT_EQ(fake_cuda.live_objects, 0);
    EXPECT_EQ(fake_cuda.capture_mode, cudaStreamCaptureModeGlobal);
  }
}

TEST_F(NvidiaCalls, TellTheKindsOfMemoryApart) {
  EXPECT_EQ(driver.locate(this).kind, Location::Kind::host);
  fake_cuda.memory_type = CU_MEMORYTYPE_HOST;
  EXPECT_EQ(driver.locate(this).kind, Location::Kind::shared);
  fake_cuda.memory_type = CU_MEMORYTYPE_DEVICE;
  EXPECT_EQ(driver.locate(this).kind, Location::Kind::gpu);
  EXPECT_EQ(driver.locate(this).gpu, 1);
  fake_cuda.managed = true;
  EXPECT_EQ(driver.locate(this).kind, Location::Kind::shared);
}

TEST_F(NvidiaCalls, RefuseInt8OnTheCublasLtThatGetsItWrong) {
  fake_cuda.blas_version = 130000;
  const auto queue = driver.open_queue(0, std::nullopt);
  EXPECT_THROW(queue->multiply(gemm_of(DataType::int8, DataType::int8)), qfuse::Error);
  EXPECT_NO_THROW(queue->multiply(gemm_of(DataType::bfloat16, DataType::bfloat16)));
}

TEST_F(NvidiaCalls, LetCublasLtSplitOnlyADepthOfWholeTiles) {
  const auto split_used = [&](int64_t depth, const std::vector<int32_t>& offered) {
    fake_cuda.offered_splits = offered;
    Gemm gemm = gemm_of(DataType::bfloat16, DataType::bfloat16);
    gemm.depth = gemm.activations.pitch = gemm.weights.pitch = depth;
    driver.open_queue(0, std::nullopt)->multiply(gemm);
    return fake_cuda.used_split;
  };
  EXPECT_EQ(split_used(57600, {4, 1}), 4);
  EXPECT_EQ(split_used(57632, {4, -2, 1}), 1);
  EXPECT_EQ(split_used(57664, {2, 1}), 1);
  EXPECT_THROW(split_used(57632, {4, 2}), qfuse::Error);
}

TEST_F(NvidiaCalls, PlanEachShapeOnce) {
  const auto queue = driver.open_queue(0, std::nullopt);
  std::vector<Gemm> gemms(9, gemm_of(DataType::e4m3, DataType::e4m3));
  gemms[1].activations.type = DataType::e5m2;
  gemms[2].activations.rows += 1;
  gemms[3].weights.pitch += 16;
  gemms[4].weights.rows -= 8;
  gemms[5].depth -= 16;
  gemms[6].totals_type = DataType::bfloat16;
  gemms[7].totals_pitch += 8;
  gemms[8].scales = Gemm::Scales::rows;
  for (const Gemm& gemm : gemms) queue->multiply(gemm);
  const int objects = fake_cuda.live_objects;
  for (const Gemm& gemm : gemms) queue->multiply(gemm);
  EXPECT_EQ(fake_cuda.searches, gemms.size());
  EXPECT_EQ(fake_cuda.live_objects, objects);
}

TEST_F(NvidiaCalls, LeaveACapturedWorkspaceToTheGraph) {
  fake_cuda.capture = 7;
  {
    const auto queue = driver.open_queue(0, nullptr);
    for (int call = 0; call < 2; ++call) queue->multiply(gemm_of(DataType::int8, DataType::int8));
  }
  fake_cuda.capture.reset();
  driver.allocate(0, 1);
  EXPECT_EQ(fake_cuda.live_objects, 1);
  ASSERT_EQ(fake_cuda.graph_objects.size(), 1);
  fake_cuda.graph_objects[0]();
  EXPECT_EQ(fake_cuda.live_objects, 1) << "a user object's destructor must not call CUDA";
  driver.allocate(0, 1);
  EXPECT_EQ(fake_cuda.live_objects, 0);
}

template <typename T>
T attribute_of(auto get, auto descriptor, auto attribute) {
  T value{};
  size_t written = 0;
  EXPECT_EQ(get(descriptor, attribute, &value, sizeof value, &written), CUBLAS_STATUS_SUCCESS);
  return value;
}

// Its type, rows, columns and leading dimension.
using Facts = std::array<int64_t, 4>;

Facts facts_of(cublasLtMatrixLayout_t layout) {
  constexpr auto kGet = cublasLtMatrixLayoutGetAttribute;
  return {attribute_of<int32_t>(kGet, layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
          attribute_of<int64_t>(kGet, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          attribute_of<int64_t>(kGet, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          attribute_of<int64_t>(kGet, layout, CUBLASLT_MATRIX_LAYOUT_LD)};
}

TEST_F(NvidiaCalls, DescribeScaledProductsInTnForm) {
  const std::array<std::byte, 2> scales{};
  Gemm gemm = gemm_of(DataType::e5m2, DataType::e4m3);
  gemm.scales = Gemm::Scales::blocks;
  gemm.activation_scales = &scales.front();
  gemm.weight_scales = &scales.back();
  int products = 0;
  fake_cuda.on_product = [&](cublasLtMatmulDesc_t operation, auto a, auto b, auto d) {
    ++products;
    EXPECT_EQ(facts_of(a), (Facts{CUDA_R_8F_E4M3, 256, 24, 288}));
    EXPECT_EQ(facts_of(b), (Facts{CUDA_R_8F_E5M2, 256, 8, 272}));
    const bool blocks = gemm.scales == Gemm::Scales::blocks;
    EXPECT_EQ(facts_of(d), (Facts{blocks ? CUDA_R_32F : CUDA_R_16BF, 24, 8, gemm.totals_pitch}));
    constexpr auto kVector = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    constexpr auto kGet = cublasLtMatmulDescGetAttribute;
    const auto choice = [&](auto attribute) { return attribute_of<int32_t>(kGet, operation, attribute); };
    const auto address = [&](auto attribute) { return attribute_of<const void*>(kGet, operation, attribute); };
    EXPECT_EQ(choice(CUBLASLT_MATMUL_DESC_TRANSA), CUBLAS_OP_T);
    EXPECT_EQ(choice(CUBLASLT_MATMUL_DESC_TRANSB), CUBLAS_OP_N);
    EXPECT_EQ(choice(CUBLASLT_MATMUL_DESC_A_SCALE_MODE),
              blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : kVector);
    EXPECT_EQ(choice(CUBLASLT_MATMUL_DESC_B_SCALE_MODE), blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : kVector);
    EXPECT_EQ(address(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER), gemm.weight_scales);
    EXPECT_EQ(address(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER), gemm.activation_scales);
  };
  const auto queue = driver.open_queue(0, std::nullopt);
  queue->multiply(gemm);
  std::swap(gemm.activation_scales, gemm.weight_scales);
  queue->multiply(gemm);
  std::tie(gemm.scales, gemm.totals_type, gemm.totals_pitch) = std::tuple(Gemm::Scales::rows, DataType::bfloat16, 40);
  queue->multiply(gemm);
  EXPECT_EQ(products, 3);
}

}  // namespace
}  // namespace support
