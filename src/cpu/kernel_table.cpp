#include "cpu/kernel_table.h"

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace qfuse::cpu {
namespace {

constinit std::atomic<const Kernels*> adopted{nullptr};

}  // namespace

Kernels select_kernels(std::span<const KernelEntry> entries, Isa isa, Features features) {
  Kernels kernels{};
  std::vector<Isa> supported;
  for (const KernelEntry& entry : entries) {
    if ((entry.needs & ~features) != 0) continue;
    if (entry.extension == nullptr) supported.push_back(entry.isa);
    if (isa != Isa::best && entry.isa > isa) continue;
    entry.install(kernels);
    kernels.name = entry.extension == nullptr ? cat(entry.isa) : cat(kernels.name, "+", entry.extension);
  }
  if (isa != Isa::best && std::ranges::find(supported, isa) == supported.end()) {
    refuse("QFUSE_ISA is \"", isa, "\", but on this CPU it must be ", listed(supported));
  }
  return kernels;
}

const Kernels& kernels_for(Isa isa) {
  // No lock, so a fork cannot leave one held. Never freed, since streams may still run while the program exits.
  static constinit std::array<std::atomic<const Kernels*>, static_cast<size_t>(Isa::neon) + 1> selected{};
  std::atomic<const Kernels*>& slot = selected.at(static_cast<size_t>(isa));
  if (slot == nullptr) {
    const Kernels* none = nullptr;
    const auto* made = new Kernels(select_kernels(kernel_entries(), isa, detected_features()));
    if (!slot.compare_exchange_strong(none, made)) delete made;
  }
  return *slot;
}

const Kernels& kernels_in_force() { return adopted == nullptr ? kernels_for(settings().isa) : *adopted; }

void adopt_kernels(const Kernels& kernels) { adopted = &kernels; }

}  // namespace qfuse::cpu
