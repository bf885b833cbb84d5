// Which kernels a CPU gets, and the model of AMX's tiles.
#include "cpu/kernel_table.h"

#include "support/cpus.h"
#include "support/environment.h"
#include "support/x86_model/tiles.h"

namespace support {
namespace {

using qfuse::Extension;
using qfuse::Isa;
using qfuse::cpu::KernelEntry;
using qfuse::cpu::Kernels;

// Made-up entries, over the portable kernels.
class KernelTable : public testing::Test {
 protected:
  static constexpr qfuse::cpu::Features kVnni = 1, kBf16 = 2, kQuickBf16 = 4, kAmx = 8, kAll = 15;

  static inline bool permitted = true;
  static inline bool faulty = false;
  static inline int requests = 0;

  void SetUp() override { std::tie(permitted, faulty, requests) = std::tuple(true, false, 0); }

  static const qfuse::cpu::MatmulKernel& int8_kernel(const Kernels& kernels) {
    return kernels.matmuls.find(DataType::int8, DataType::int8, qfuse::cpu::Scaling::none);
  }

  static void add_tiles(Kernels& kernels) {
    qfuse::cpu::MatmulKernel kernel = int8_kernel(kernels);
    kernel.multiply_many = [](const qfuse::cpu::PanelJob& job, qfuse::cpu::Prefetcher& ahead) {
      int8_kernel(kernel_sets().front().kernels).multiply(job, ahead);
      if (faulty && !job.totals.first) ++job.totals.values[(job.rows - 1) * job.totals.stride];
    };
    kernels.matmuls.add(kernel);
  }

  static std::string chosen(const char* setting, qfuse::cpu::Features features) {
    const auto nothing = [](Kernels& /*kernels*/) {};
    const auto entries = std::to_array<KernelEntry>({
        qfuse::cpu::kernel_entries().front(),
        {Isa::avx512, {}, 0, nothing},
        {Isa::avx512, Extension::vnni, kVnni, nothing},
        {Isa::avx512, Extension::bf16, kBf16, nothing, {}, kQuickBf16},
        {Isa::avx512, Extension::amx, kAmx, add_tiles, Extension::vnni, 0, [] { return ++requests > 0 && permitted; }},
    });
    const Variable variable("QFUSE_ISA", setting);
    try {
      const Kernels kernels = select_kernels(entries, qfuse::read_settings().kernels, features);
      EXPECT_EQ(int8_kernel(kernels).multiply_many != nullptr, kernels.name.ends_with("amx"));
      return kernels.name;
    } catch (const qfuse::Error& error) {
      return error.what();
    }
  }
};

TEST_F(KernelTable, TheSettingCapsTheSetAndItsExtensions) {
  EXPECT_EQ(chosen("portable", kAll), "portable");
  EXPECT_EQ(chosen("avx512+none", kAll), "avx512");
  EXPECT_EQ(chosen("avx512+bf16+vnni", kAll), "avx512+vnni+bf16");
  EXPECT_EQ(requests, 0) << "the process is not changed for tiles that it will not use";
  for (const char* all : {"", "avx512", "avx512+vnni+bf16+amx"}) EXPECT_EQ(chosen(all, kAll), "avx512+vnni+bf16+amx");
  EXPECT_TRUE(mentions(chosen("avx512+bf16", kVnni), "after avx512 it may name none or vnni"));
  EXPECT_TRUE(mentions(chosen("avx512+amx", kAll), "must name vnni too"));
  EXPECT_TRUE(mentions(chosen("neon", kAll), "must be portable or avx512"));
}

TEST_F(KernelTable, AnExtensionThatMayBeSlowerMustBeNamed) {
  EXPECT_EQ(chosen("avx512", kVnni | kBf16), "avx512+vnni");
  EXPECT_EQ(chosen("avx512+bf16", kVnni | kBf16), "avx512+bf16");
}

TEST_F(KernelTable, TilesStepAsideWithoutPermissionOrWithAWrongSum) {
  for (const bool refused : {true, false}) {
    permitted = !refused;
    faulty = !refused;
    EXPECT_EQ(chosen("", kAll), "avx512+vnni+bf16");
    EXPECT_TRUE(mentions(chosen("avx512+vnni+amx", kAll), "QFUSE_ISA names amx, but"));
  }
}

TEST(KernelSets, EachExtensionIsInUseInItsOwnSet) {
  for (const KernelSet& set : kernel_sets()) {
    if (!set.runs || !set.extension) continue;
    EXPECT_TRUE(set.kernels.name.ends_with(qfuse::cat("+", *set.extension))) << set.name;
  }
}

TEST(TileModel, RefusesWhatTheCpuWould) {
  using Bytes = std::array<uint8_t, 64>;
  // Tiles of 2 x 8, 2 x 12 and 3 x 8 bytes, which make a product.
  Bytes good{1};
  std::tie(good[16], good[18], good[20], good[48], good[49], good[50]) = std::tuple(8, 12, 8, 2, 2, 3);
  const auto multiply = [](const Bytes& configuration, int left = 1) {
    x86_model::TileUnit unit;
    unit.configure(configuration.data());
    unit.multiply(0, left, 2);
  };
  EXPECT_NO_THROW(multiply(good));
  for (const int left : {0, 2, 3, 8}) EXPECT_THROW(multiply(good, left), std::logic_error) << left;
  for (const auto& [index, value] : {std::pair{0, 0},
                                     {0, 2},
                                     {5, 1},
                                     {32, 4},
                                     {56, 1},
                                     {17, 1},
                                     {22, 4},
                                     {51, 17},
                                     {18, 14},
                                     {18, 16},
                                     {20, 4},
                                     {49, 3}}) {
    Bytes bad = good;
    bad.at(index) = value;
    EXPECT_THROW(multiply(bad), std::logic_error) << "byte " << index << " as " << value;
  }
}

}  // namespace
}  // namespace support
