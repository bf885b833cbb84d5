// For architectures that have no kernels of their own.
#include "cpu/isa/targets.h"
#include "cpu/kernel_table.h"

namespace qfuse::cpu {

std::span<const KernelEntry> kernel_entries() {
  static constexpr KernelEntry kOnly{Isa::portable, {}, 0, portable::install_all};
  return {&kOnly, 1};
}

Features detected_features() { return 0; }

}  // namespace qfuse::cpu
