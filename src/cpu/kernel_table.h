// Maps a CPU to its kernels: the portable ones, overridden by each entry whose features the CPU has.
#pragma once

#include <span>

#include "core/settings.h"
#include "cpu/kernels.h"

namespace qfuse::cpu {

// A set of bits whose meaning belongs to the architecture.
using Features = uint32_t;

struct KernelEntry {
  Isa isa;
  const char* extension;  // null for an instruction set's own entry
  Features needs;
  void (*install)(Kernels&);
};

// These two come from the architecture's own file. Entries are in rising order of preference.
std::span<const KernelEntry> kernel_entries();
Features detected_features();

// The best kernels for a CPU with these features, going no further than `isa`. Throws if it lacks that set.
Kernels select_kernels(std::span<const KernelEntry> entries, Isa isa, Features features);

// The same for this CPU, kept for the life of the program.
const Kernels& kernels_for(Isa isa);

// The kernels that new contexts get: those for QFUSE_ISA, unless others were adopted. They must last for ever.
const Kernels& kernels_in_force();
void adopt_kernels(const Kernels& kernels);

}  // namespace qfuse::cpu
