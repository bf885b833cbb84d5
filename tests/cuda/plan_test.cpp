// The choice of types, padding and scaling for cuBLASLt, and what happens without a GPU.
#include "cuda/plan.h"

#include "exchange/schedule.h"
#include "qfuse/info.h"
#include "support/cann.h"
#include "support/environment.h"

namespace support {
namespace {

using qfuse::cuda::ProductPlan;
using qfuse::cuda::Scaling;

// Plans read no memory.
alignas(16) const std::array<std::byte, 32> kAnywhere{};

qfuse::ProductProblem product_of(DataType x, DataType weight, const Dims& sizes = {40, 256, 128}, int64_t group = 0) {
  qfuse::ProductProblem problem;
  problem.m = sizes[0];
  problem.k = sizes[1];
  problem.n = sizes[2];
  problem.activations = {View(kAnywhere.data(), x, {problem.m, problem.k}), 1};
  problem.weights = {kAnywhere.data(), weight, qfuse::Weights::Layout::lines, true, problem.k};
  const auto format = group == qfuse::kMxDepth ? qfuse::kMxScales : qfuse::ScaleFormat{DataType::float32, group, group};
  if (group > 0) problem.weight_groups = {{View(kAnywhere.data(), format.type, {1, 1}), 1}, format};
  return problem;
}

TEST(GpuPlan, TakesInt8AndFp8WhereCublasLtDoes) {
  using enum DataType;
  const auto types = [](DataType x, DataType weight, int capability, int64_t group = 0) {
    const ProductPlan plan(product_of(x, weight, {40, 256, 128}, group), capability);
    return std::pair(plan.activations.gemm_type, plan.weights.gemm_type);
  };
  const std::pair decoded(bfloat16, bfloat16);
  EXPECT_EQ(types(int8, int8, 80), std::pair(int8, int8));
  EXPECT_EQ(types(e4m3, e4m3, 89), std::pair(e4m3, e4m3));
  EXPECT_EQ(types(e5m2, e4m3, 90), std::pair(e5m2, e4m3));
  EXPECT_EQ(types(e4m3, e4m3, 86), decoded);
  EXPECT_EQ(types(e5m2, e5m2, 90), decoded);
  EXPECT_EQ(types(e4m3, hifloat8, 90), decoded);
  EXPECT_EQ(types(bfloat16, e4m3, 90), decoded);
  EXPECT_EQ(types(e4m3, e4m3, 90, 32), decoded);
}

TEST(GpuPlan, LeavesBlockScalesToCublasLtOnlyOnHopper) {
  const auto scaling = [](DataType type, int64_t group, int capability) {
    return ProductPlan(product_of(type, type, {40, 256, 128}, group), capability).scaling;
  };
  EXPECT_EQ(scaling(DataType::e4m3, 0, 90), Scaling::none);
  EXPECT_EQ(scaling(DataType::e4m3, 128, 90), Scaling::in_gemm);
  EXPECT_EQ(scaling(DataType::hifloat8, 128, 90), Scaling::by_blocks);
  for (const int other : {80, 89, 100, 120}) EXPECT_EQ(scaling(DataType::e4m3, 128, other), Scaling::by_blocks);
  EXPECT_EQ(scaling(DataType::e2m1, 32, 90), Scaling::folded);
}

TEST(GpuPlan, LetsHopperScaleAndRoundAnFp8Product) {
  using enum DataType;
  auto problem = product_of(e4m3, e4m3);
  const auto choice = [&](int capability) {
    const ProductPlan plan(problem, capability, bfloat16);
    return std::pair(plan.scaling, plan.totals_type);
  };
  EXPECT_EQ(choice(90), std::pair(Scaling::rows_in_gemm, bfloat16));
  EXPECT_EQ(choice(89), std::pair(Scaling::none, float32));
  problem.bias = {View(kAnywhere.data(), float32, {problem.n}), 1};
  EXPECT_EQ(choice(90), std::pair(Scaling::none, float32)) << "a bias comes before the scales";
}

TEST(GpuPlan, CopiesOnlyWhatIsRaggedOrMisplaced) {
  const auto in_place = [](const qfuse::ProductProblem& problem) {
    const ProductPlan plan(problem, 90);
    return std::pair(plan.activations.in_place(problem.activations, {0, problem.m}, plan.depth).has_value(),
                     plan.weights.in_place(qfuse::cuda::weight_codes(problem), {0, problem.n}, plan.depth).has_value());
  };
  constexpr DataType kInt8 = DataType::int8;
  EXPECT_EQ(in_place(product_of(kInt8, kInt8, {39, 48, 24})), std::pair(true, true));
  EXPECT_EQ(in_place(product_of(kInt8, kInt8, {39, 48, 13})), std::pair(true, false));
  EXPECT_EQ(in_place(product_of(kInt8, kInt8, {39, 40, 24})), std::pair(false, false));
  EXPECT_EQ(in_place(product_of(DataType::e4m3, DataType::e4m3, {39, 48, 24}, 128)), std::pair(false, true));
  EXPECT_EQ(in_place(product_of(DataType::e4m3, DataType::e4m3, {44, 48, 24}, 128)), std::pair(false, true));
  EXPECT_EQ(in_place(product_of(DataType::bfloat16, DataType::e4m3)), std::pair(true, false));

  auto problem = product_of(kInt8, kInt8);
  problem.activations = {View(kAnywhere.data(), kInt8, {problem.m, problem.k}, {0, 1}), 1};
  problem.weights.data += 8;
  EXPECT_EQ(in_place(problem), std::pair(false, false));

  problem = product_of(kInt8, kInt8);
  problem.weights.transposed = false;
  EXPECT_EQ(in_place(problem), std::pair(true, false));

  problem = product_of(DataType::bfloat16, DataType::e4m3);
  problem.activations = {View(kAnywhere.data(), DataType::bfloat16, {problem.m, problem.k}, {1 << 30, 1}), 1};
  EXPECT_EQ(in_place(problem), std::pair(false, false));

  problem = product_of(kInt8, kInt8, {1, 40, 13});
  problem.weights = {kAnywhere.data(), kInt8, qfuse::Weights::Layout::packed, true, 48};
  EXPECT_EQ(in_place(problem), std::pair(false, true));
}

TEST(GpuPlan, CutsATallResultIntoChunksThatCublasLtTakes) {
  const auto chunks = [](int64_t rows, int64_t columns) {
    constexpr int64_t kPieces = 4096 * 4096 / qfuse::kPieceColumns;
    return qfuse::exchange::Chunks(rows, columns, qfuse::cuda::most_chunk_pieces(columns, kPieces));
  };
  for (const int64_t columns : {1, 128, 129, 512, 100000})
    EXPECT_LE(chunks(131072, columns)[0].rows.size(), qfuse::cuda::kMostRows) << columns;
  EXPECT_EQ(chunks(4096, 4096).count(), 1);
}

TEST(WithoutGpu, BothDoorsSaySo) {
  const Variable hidden("CUDA_VISIBLE_DEVICES", "-1");
  EXPECT_EQ(qfuse::backends(), std::vector<std::string>{"cpu"});
  EXPECT_TRUE(throws(qfuse::ErrorCode::unavailable, "needs an NVIDIA GPU",
                     [] { qfuse::Context({.device = {qfuse::Device::Kind::cuda}}); }));
  const Setting backend("QFUSE_BACKEND", "cuda");
  EXPECT_TRUE(failed(aclInit(nullptr), ACL_ERROR_RT_INTERNAL_ERROR, "needs an NVIDIA GPU"));
  EXPECT_TRUE(failed(aclrtSetDevice(0), ACL_ERROR_RT_INTERNAL_ERROR, "needs an NVIDIA GPU"));
}

TEST(WithoutGpu, BadChoicesOfDeviceAreNamed) {
  int stream = 0;
  EXPECT_TRUE(refuses("stream is given", [&] { qfuse::Context({.stream = &stream}); }));
  EXPECT_TRUE(refuses("device is cpu:1", [] { qfuse::Context({.device = {.index = 1}}); }));
  const Variable backend("QFUSE_BACKEND", "gpu");
  EXPECT_TRUE(failed(aclInit(nullptr), ACL_ERROR_INVALID_PARAM, "must be cpu or cuda"));
}

}  // namespace
}  // namespace support
