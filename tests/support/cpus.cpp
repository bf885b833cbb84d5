#include "support/cpus.h"

#include "cpu/kernel_table.h"

namespace support {

namespace cpu = qfuse::cpu;

const std::vector<cpu::Kernels>& kernel_sets() {
  static const auto kSets = [] {
    std::vector<cpu::Kernels> sets;
    for (const cpu::KernelEntry& entry : cpu::kernel_entries()) {
      if ((entry.needs & ~cpu::detected_features()) == 0) sets.push_back(cpu::select_kernels(entry.isa, entry.needs));
    }
    if (test_device() != qfuse::Device{}) sets.resize(1);  // A GPU uses none of them.
    return sets;
  }();
  return kSets;
}

OnEachCpu::OnEachCpu() {
  cpu::adopt_kernels(kernel_sets().at(GetParam()));
  context_ = new_context(3);
}

OnEachCpu::~OnEachCpu() { cpu::adopt_kernels(cpu::kernels_for(qfuse::Isa::best)); }

std::string kernel_set_name(const testing::TestParamInfo<size_t>& info) {
  std::string name = kernel_sets().at(info.param).name;
  std::ranges::replace(name, '+', '_');
  return name;
}

}  // namespace support
