#include <sys/auxv.h>

#include "cpu/isa/targets.h"
#include "cpu/kernel_table.h"

QFUSE_DECLARE_TARGET(neon)
QFUSE_DECLARE_TARGET(neon_dot)
QFUSE_DECLARE_TARGET(neon_i8mm)

namespace qfuse::cpu {
namespace {

constexpr Features kDotProduct = 1;
constexpr Features kI8mm = 2;

}  // namespace

std::span<const KernelEntry> kernel_entries() {
  static constexpr auto kEntries = std::to_array<KernelEntry>({
      {Isa::portable, {}, 0, portable::install_all},
      {Isa::neon, {}, 0, neon::install_all},
      {Isa::neon, Extension::dotprod, kDotProduct, neon_dot::install_matmuls},
      {Isa::neon, Extension::i8mm, kDotProduct | kI8mm, neon_i8mm::install_matmuls, Extension::dotprod},
  });
  return kEntries;
}

Features detected_features() {
  return ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? kDotProduct : 0) |
         ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0 ? kI8mm : 0);
}

}  // namespace qfuse::cpu
