// Maps a CPU to its kernels: the portable ones, overridden by each entry whose features the CPU has.
#pragma once

#include <optional>
#include <span>

#include "core/settings.h"
#include "cpu/kernels.h"

namespace qfuse::cpu {

// A set of bits whose meaning belongs to the architecture.
using Features = uint32_t;

struct KernelEntry {
  Isa isa;
  std::optional<Extension> extension;  // none for an instruction set's own entry
  Features needs;
  void (*install)(Kernels&);
  // It adds to this one's records, so QFUSE_ISA must name both.
  std::optional<Extension> builds_on{};
  // On a CPU without these it runs but is not known to be faster, so it is used only if QFUSE_ISA names it.
  Features wins_with = 0;
  // For an int8 kernel whose instructions the system must allow. It is used only if this says that it does, and if it
  // then gives the same sums as the kernel before it.
  bool (*ask_permission)() = nullptr;
};

// These two come from the architecture's own file. Entries are in rising order of preference.
std::span<const KernelEntry> kernel_entries();
Features detected_features();

// The best kernels for a CPU with these features, going no further than `choice`. Throws if that names what it lacks.
Kernels select_kernels(std::span<const KernelEntry> entries, IsaChoice choice, Features features);

// The same for this CPU, kept for the life of the program.
const Kernels& kernels_for(IsaChoice choice);

// The kernels that new contexts get: those for QFUSE_ISA, unless others were adopted. They must last for ever.
const Kernels& kernels_in_force();
void adopt_kernels(const Kernels& kernels);

}  // namespace qfuse::cpu
