#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpu/isa/targets.h"
#include "cpu/kernel_table.h"

QFUSE_DECLARE_TARGET(avx2)
QFUSE_DECLARE_TARGET(avx2_vnni)
QFUSE_DECLARE_TARGET(avx512)
QFUSE_DECLARE_TARGET(avx512_vnni)
QFUSE_DECLARE_TARGET(avx512_vbmi)
QFUSE_DECLARE_TARGET(avx512_bf16)
QFUSE_DECLARE_TARGET(avx512_amx)

namespace qfuse::cpu {
namespace {

constexpr Features kAvx2 = 1;    // with FMA and F16C
constexpr Features kAvx512 = 2;  // F, BW, DQ and VL
constexpr Features kVnni = 4;
constexpr Features kVbmi = 8;
constexpr Features kBf16 = 16;
constexpr Features kAvxVnni = 32;
constexpr Features kAmx = 64;  // the tiles, and their int8 products
// AMD's vdpbf16ps does twice the work of a fused multiply-add in the same time. Intel's is reported to do half.
constexpr Features kQuickBf16 = 128;

// For the features that Clang 14's __builtin_cpu_supports does not know. Gives EAX, EBX, ECX and EDX.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf) {
  std::array<unsigned, 4> words{};
  auto& [eax, ebx, ecx, edx] = words;
  __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  return words;
}

// Linux keeps the tiles from a process until it asks. It refuses if a signal stack is too small to save them on.
bool ask_for_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::span<const KernelEntry> kernel_entries() {
  using enum Extension;
  static constexpr auto kEntries = std::to_array<KernelEntry>({
      {Isa::portable, {}, 0, portable::install_all},
      {Isa::avx2, {}, kAvx2, avx2::install_all},
      {Isa::avx2, vnni, kAvx2 | kAvxVnni, avx2_vnni::install_matmuls},
      {Isa::avx512, {}, kAvx2 | kAvx512, avx512::install_all},
      {Isa::avx512, vnni, kAvx2 | kAvx512 | kVnni, avx512_vnni::install_matmuls},
      {Isa::avx512, vbmi, kAvx2 | kAvx512 | kVbmi, avx512_vbmi::install_matmuls},
      {Isa::avx512, bf16, kAvx2 | kAvx512 | kVbmi | kBf16, avx512_bf16::install_matmuls, {}, kQuickBf16},
      {Isa::avx512, amx, kAvx2 | kAvx512 | kVnni | kAmx, avx512_amx::install_matmuls, vnni, 0, ask_for_tiles},
  });
  return kEntries;
}

Features detected_features() {
  __builtin_cpu_init();
  Features features = 0;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (cpuid(1, 0)[2] & bit_F16C) != 0)
    features |= kAvx2;
  if ((cpuid(7, 1)[0] & bit_AVXVNNI) != 0) features |= kAvxVnni;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    features |= kAvx512;
  }
  if (__builtin_cpu_supports("avx512vnni")) features |= kVnni;
  if (__builtin_cpu_supports("avx512vbmi")) features |= kVbmi;
  if (__builtin_cpu_supports("avx512bf16")) features |= kBf16;
  if (__builtin_cpu_is("amd")) features |= kQuickBf16;
  constexpr unsigned kTileAndInt8 = 3U << 24;
  if ((cpuid(7, 0)[3] & kTileAndInt8) == kTileAndInt8) features |= kAmx;
  return features;
}

}  // namespace qfuse::cpu
