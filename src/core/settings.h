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
enum class Chip : uint8_t { any, ascend950, ascend910b };
enum class TransportKind : uint8_t { shared_memory, mpi };

void append(std::string& text, Isa isa);
void append(std::string& text, Chip chip);

struct Settings {
  Isa isa = Isa::best;                                     // QFUSE_ISA
  Chip chip = Chip::any;                                   // QFUSE_SOC
  TransportKind transport = TransportKind::shared_memory;  // QFUSE_TRANSPORT
  Device::Kind backend = Device::Kind::cpu;                // QFUSE_BACKEND
  int16_t devices = 8;                                     // QFUSE_DEVICES
  int16_t threads = 0;                                     // QFUSE_THREADS; 0 for a share of the cores
};

Settings read_settings();

// The settings in force. They are read at first use, unless adopt_settings() came before.
Settings settings();
void adopt_settings(Settings chosen);

struct Timeouts {
  Seconds exec{1836};    // HCCL_EXEC_TIMEOUT; infinite for no limit
  Seconds connect{120};  // HCCL_CONNECT_TIMEOUT
};

Timeouts read_timeouts();

}  // namespace qfuse
