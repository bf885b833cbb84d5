// Settings from the environment. An empty variable counts as unset, and a bad value throws an Error that names it.
#pragma once

#include <cstdint>
#include <string>

#include "core/waiting.h"
#include "qfuse/view.h"

namespace qfuse {

constexpr int kMaxRanks = 64;
constexpr int kMaxThreads = 1024;

enum class Isa : uint8_t { best, portable, avx2, avx512, neon };
enum class Extension : uint8_t { vnni, vbmi, bf16, amx, dotprod, i8mm };
enum class Chip : uint8_t { any, ascend950, ascend910b };
enum class TransportKind : uint8_t { shared_memory, mpi };

void append(std::string& text, Isa isa);
void append(std::string& text, Extension extension);
void append(std::string& text, Chip chip);

// An instruction set, and which of its extensions to use.
struct IsaChoice {
  static constexpr uint8_t kUnnamed = 0x80;

  Isa isa = Isa::best;
  uint8_t extensions = kUnnamed;  // or else a bit for each

  [[nodiscard]] constexpr bool names_extensions() const { return extensions != kUnnamed; }
  [[nodiscard]] constexpr bool names(Extension one) const { return (extensions >> static_cast<int>(one) & 1) != 0; }
  constexpr void name(Extension one) { extensions = (extensions & ~kUnnamed) | 1 << static_cast<int>(one); }
};

struct Settings {
  IsaChoice kernels;                                       // QFUSE_ISA
  Chip chip = Chip::any;                                   // QFUSE_SOC
  TransportKind transport = TransportKind::shared_memory;  // QFUSE_TRANSPORT
  Device::Kind backend = Device::Kind::cpu;                // QFUSE_BACKEND
  uint8_t devices = 8;                                     // QFUSE_DEVICES
  int16_t threads = 0;                                     // QFUSE_THREADS; 0 for a share of the cores
};

Settings read_settings();

// The settings in force. They are read at first use, unless adopt_settings() came before.
Settings settings();
void adopt_settings(Settings chosen);

// QFUSE_PLACEMENT.
bool read_placement_is_on();

struct Timeouts {
  Seconds exec{1836};    // HCCL_EXEC_TIMEOUT; infinite for no limit
  Seconds connect{120};  // HCCL_CONNECT_TIMEOUT
};

Timeouts read_timeouts();

}  // namespace qfuse
