#include "cpu/kernel_table.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/error.h"
#include "cpu/matmul/self_check.h"

namespace qfuse::cpu {
namespace {

constinit std::atomic<const Kernels*> adopted{nullptr};

bool proves_itself(const KernelEntry& entry, const Kernels& before) {
  if (entry.ask_permission == nullptr) return true;
  if (!entry.ask_permission()) return false;
  const auto after = std::make_unique<Kernels>(before);
  entry.install(*after);
  const auto int8_kernel = [](const Kernels& kernels) -> const MatmulKernel& {
    return kernels.matmuls.find(DataType::int8, DataType::int8, Scaling::none);
  };
  return give_the_same_sums(int8_kernel(before), int8_kernel(*after));
}

void expect_supported(std::span<const KernelEntry> entries, IsaChoice choice, Features features) {
  if (choice.isa == Isa::best) return;
  std::vector<Isa> sets;
  std::vector<std::string> extensions{"none"};
  IsaChoice met{choice.isa, 0};
  for (const KernelEntry& entry : entries) {
    if ((entry.needs & ~features) != 0) continue;
    if (!entry.extension) sets.push_back(entry.isa);
    if (!entry.extension || entry.isa != choice.isa) continue;
    extensions.push_back(cat(*entry.extension));
    if (!choice.names(*entry.extension)) continue;
    if (entry.builds_on && !choice.names(*entry.builds_on))
      refuse("QFUSE_ISA names ", *entry.extension, ", so it must name ", *entry.builds_on, " too");
    met.name(*entry.extension);
  }
  if (std::ranges::find(sets, choice.isa) == sets.end())
    refuse("QFUSE_ISA is \"", choice.isa, "\", but on this CPU it must be ", listed(sets));
  if (choice.names_extensions() && met.extensions != choice.extensions)
    refuse("QFUSE_ISA names an extension that this CPU lacks; after ", choice.isa, " it may name ", listed(extensions));
}

}  // namespace

Kernels select_kernels(std::span<const KernelEntry> entries, IsaChoice choice, Features features) {
  expect_supported(entries, choice, features);
  Kernels kernels{};
  for (const KernelEntry& entry : entries) {
    if ((entry.needs & ~features) != 0 || (choice.isa != Isa::best && entry.isa > choice.isa)) continue;
    if (!entry.extension) {
      kernels.name = cat(entry.isa);
    } else if (choice.names_extensions() ? !choice.names(*entry.extension) : (entry.wins_with & ~features) != 0) {
      continue;
    } else if (proves_itself(entry, kernels)) {
      kernels.name += cat("+", *entry.extension);
    } else {
      require(!choice.names_extensions(), "QFUSE_ISA names ", *entry.extension,
              ", but the system does not allow it, or its kernel gave wrong sums; leave it out");
      continue;
    }
    kernels.matmuls.set_origin({entry.isa, entry.extension});
    entry.install(kernels);
  }
  return kernels;
}

const Kernels& kernels_for(IsaChoice choice) {
  // No lock, so a fork cannot leave one held. Never freed, since streams may still run while the program exits.
  using Slots = std::array<std::atomic<const Kernels*>, IsaChoice::kUnnamed + 1>;
  static constinit std::array<Slots, static_cast<size_t>(Isa::neon) + 1> selected{};
  std::atomic<const Kernels*>& slot = selected.at(static_cast<size_t>(choice.isa)).at(choice.extensions);
  if (slot == nullptr) {
    const Kernels* none = nullptr;
    const auto* made = new Kernels(select_kernels(kernel_entries(), choice, detected_features()));
    if (!slot.compare_exchange_strong(none, made)) delete made;
  }
  return *slot;
}

const Kernels& kernels_in_force() { return adopted == nullptr ? kernels_for(settings().kernels) : *adopted; }

void adopt_kernels(const Kernels& kernels) { adopted = &kernels; }

}  // namespace qfuse::cpu
