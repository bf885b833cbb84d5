#include <sys/auxv.h>

#include "cpu/isa/targets.h"
#include "cpu/kernel_table.h"

QFUSE_DECLARE_TARGET(neon)
QFUSE_DECLARE_TARGET(neon_dot)

namespace qfuse::cpu {
namespace {

constexpr Features kDotProduct = 1;

}  // namespace

std::span<const KernelEntry> kernel_entries() {
  static constexpr std::array<KernelEntry, 3> kEntries{{
      {Isa::portable, nullptr, 0, portable::install_all},
      {Isa::neon, nullptr, 0, neon::install_all},
      {Isa::neon, "dotprod", kDotProduct, neon_dot::install_matmuls},
  }};
  return kEntries;
}

Features detected_features() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? kDotProduct : 0; }

}  // namespace qfuse::cpu
