// The driver knows a kernel only by its record. This test gives it one that shares no layout with the library's: a
// plain model of a kernel for Arm's smmla, which multiplies 2 x 8 codes by 8 x 2. It also needs setting up, as AMX
// would.
#include <cstring>

#include "cpu/kernel_table.h"
#include "problem/schemes.h"
#include "support/cann_matmul.h"
#include "support/cpus.h"

namespace support {
namespace {

using namespace qfuse::cpu;

class MatrixKernel {
 public:
  static MatmulKernel record(Rescale* rescale) {
    return {.x_types = DataType::int8,
            .weight_types = DataType::int8,
            .scalings = Scaling::none,
            .panel = {.nr = kNr, .kr = kKr, .streams = 1, .padding = kKr, .flip = 0},
            .panel_packers = {pack_panel<false>, pack_panel<true>},
            .row_packers = {.words = kKc / kWordBytes,
                            .interleaved = 2,
                            .padding = kKr,
                            .code_bits = 8,
                            .has_starts = false,
                            .offset = offset,
                            .pack_codes = pack_row},
            .mr = 4,
            .kc = kKc,
            .few_rows = 0,
            .gemv_rows = 0,
            .multiply = multiply,
            .rescale = rescale,
            .enter = [] { ++entered; },
            .leave = [] { --entered; }};
  }

  static inline thread_local int entered = 0;
  static inline std::atomic<int> jobs = 0;

 private:
  static constexpr int64_t kNr = 8;
  static constexpr int64_t kKr = 8;
  static constexpr int64_t kKc = 256;

  // As [k / 8][column][8].
  template <bool kAlongK>
  static void pack_panel(const std::byte* codes, int64_t stride, int64_t bytes, uint32_t /*flip*/, std::byte* panel,
                         int64_t /*stream_stride*/, Prefetcher& /*ahead*/) {
    for (int64_t k = 0; k < bytes; ++k) {
      for (int64_t column = 0; column < kNr; ++column)
        panel[(k / kKr * kNr + column) * kKr + k % kKr] = codes[kAlongK ? column * stride + k : k * stride + column];
    }
  }

  // As [row / 2][k / 8][row % 2][8].
  static int64_t offset(int64_t row, int64_t depth) {
    return (row / 2 * 2 * kKc + depth * 2 + row % 2 * kKr) / kWordBytes;
  }

  static uint32_t pack_row(const std::byte* codes, int64_t depth, const CodeTable& /*table*/, uint32_t* packed,
                           uint32_t* /*starts*/) {
    for (int64_t k = 0; k < depth; k += kKr) std::memcpy(packed + offset(0, k), codes + k, kKr);
    return 0;
  }

  static void multiply(const PanelJob& job, Prefetcher& /*ahead*/) {
    EXPECT_EQ(entered, 1);
    ++jobs;
    for (int64_t row = 0; row < job.rows; ++row) {
      for (int64_t column = 0; column < kNr; ++column) {
        uint32_t& total = job.totals.values[row * job.totals.stride + column];
        if (job.totals.first) total = 0;
        for (int64_t k = 0; k < job.depth; k += kKr) {
          const auto* x = reinterpret_cast<const int8_t*>(job.x.codes + offset(row, k));
          const auto* weights = reinterpret_cast<const int8_t*>(job.weights.start + k * kNr + column * kKr);
          total += std::inner_product(x, x + kKr, weights, 0);
        }
      }
    }
  }
};

TEST(KernelRecord, OneWithItsOwnTileAndPackersRunsUnderTheSameDriver) {
  static const Kernels kKernels = [] {
    Kernels kernels = kernels_for({qfuse::Isa::portable});
    kernels.matmuls.add(MatrixKernel::record(kernels.matmuls.find(DataType::int8, {}, DataType::int8, {}).rescale));
    return kernels;
  }();
  adopt_kernels(kKernels);
  qfuse::Context context({.threads = 3});
  using enum WeightLayout;
  for (const auto [m, k, n] : {std::array{1, 1, 1}, {7, 531, 43}, {531, 70, 131}, {75, 300, 100}}) {
    for (const WeightLayout layout : {transposed, plain, packed, transposed_nz, plain_nz}) {
      const MatmulCase given{.rows = {m}, .k = k, .n = n, .layout = layout, .bias = true};
      const bool nz = layout == transposed_nz || layout == plain_nz;
      MatrixKernel::jobs = 0;
      EXPECT_TRUE(same(nz ? run_cann(given, 1)[0] : run_native(context, given, given.layer()), given.expected()))
          << given;
      EXPECT_GT(MatrixKernel::jobs, 0);
      EXPECT_EQ(MatrixKernel::entered, 0);
    }
  }
  adopt_kernels(kernels_for({}));
}

TEST(KernelRecord, EveryPairingHasOneAndAllForAWeightShareItsPanels) {
  for (const KernelSet& set : kernel_sets()) {
    const MatmulKernels& matmuls = set.kernels.matmuls;
    for (const qfuse::Pairing& pairing : qfuse::kPairings) {
      for (const DataType weight : pairing.weight_types) {
        for (const qfuse::Granularity granularity : pairing.weight_granularities) {
          // A whole tensor's scale is applied at the end, as a row's is.
          const qfuse::ScaleFormat scales =
              facts_of(granularity)->format.grouped() ? facts_of(granularity)->format : qfuse::ScaleFormat{};
          const qfuse::ScaleFormat& x_scales = facts_of(*pairing.x_granularities.begin())->format;
          for (const DataType x : pairing.x_types)
            EXPECT_TRUE(matmuls.find(x, x_scales, weight, scales).panel == matmuls.find(weight).panel) << set.name;
        }
      }
    }
  }
}

// Both give the same bits, so only the speed would show if a later, wider record took over.
TEST(KernelRecord, Fp4TimesFp4KeepsItsIntegerKernel) {
  for (const KernelSet& set : kernel_sets()) {
    const MatmulKernel& kernel =
        set.kernels.matmuls.find(DataType::e2m1, qfuse::kMxScales, DataType::e2m1, qfuse::kMxScales);
    EXPECT_EQ(kernel.row_packers.has_starts, set.kernels.name != "portable") << set.name;
  }
}

TEST(KernelRecord, OperandsWithoutOneAreRefused) {
  EXPECT_TRUE(throws(qfuse::ErrorCode::unavailable, "no kernel multiplies e4m3 by int8",
                     [] { std::ignore = kernels_in_force().matmuls.find(DataType::e4m3, {}, DataType::int8, {}); }));
}

}  // namespace
}  // namespace support
