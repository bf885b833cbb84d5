#include "support/cpus.h"

#include <map>

#include "core/text.h"
#include "cpu/isa/targets.h"
#include "cpu/kernel_table.h"
#include "cpu/matmul/product.h"
#include "x86_models.h"

namespace support {

namespace cpu = qfuse::cpu;

namespace {

std::string name_of(const cpu::KernelEntry& entry) {
  return entry.extension ? qfuse::cat(entry.isa, "_", *entry.extension) : qfuse::cat(entry.isa);
}

}  // namespace

const std::vector<KernelSet>& kernel_sets() {
  static const auto kSets = [] {
    const std::map<std::string, void (*)(cpu::Kernels&)> models{QFUSE_X86_MODELS};
    std::vector<cpu::KernelEntry> entries;
    std::vector<KernelSet> sets;
    for (cpu::KernelEntry entry : cpu::kernel_entries()) {
      const auto model = models.find(name_of(entry));
      const bool modelled = model != models.end();
      bool runs = modelled || (entry.needs & ~cpu::detected_features()) == 0;
      if (modelled) entry.install = model->second;
      if (modelled && entry.ask_permission != nullptr) entry.ask_permission = [] { return true; };
      if (runs && entry.ask_permission != nullptr) runs = entry.ask_permission();
      if (runs) entries.push_back(entry);
      sets.push_back(
          {name_of(entry) + (modelled ? "_modelled" : ""),
           runs ? cpu::select_kernels(entries, {entry.isa}, entry.needs | entry.wins_with) : sets.front().kernels, runs,
           entry.extension});
    }
    if (test_device() != qfuse::Device{}) sets.resize(1);  // A GPU uses none of them.
    return sets;
  }();
  return kSets;
}

std::vector<size_t> plain_kernel_sets() {
  std::vector<size_t> plain;
  for (size_t index = 0; index < kernel_sets().size(); ++index) {
    if (!kernel_sets()[index].extension) plain.push_back(index);
  }
  return plain;
}

void OnEachCpu::SetUp() {
  const KernelSet& set = kernel_sets().at(GetParam());
  if (!set.runs) GTEST_SKIP() << "this CPU lacks " << set.name << ", and this build has no model of it";
  cpu::adopt_kernels(set.kernels);
  context_ = new_context(3);
}

bool OnEachCpu::has_own_kernel(const Mode& mode) {
  const KernelSet& set = kernel_sets().at(GetParam());
  return !set.extension || cpu::kernel_for(set.kernels, mode.x, mode.weight).origin.extension == set.extension;
}

void OnEachCpu::TearDown() { cpu::adopt_kernels(cpu::kernels_for({})); }

std::string kernel_set_name(const testing::TestParamInfo<size_t>& info) { return kernel_sets().at(info.param).name; }

}  // namespace support
