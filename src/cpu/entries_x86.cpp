#include <cpuid.h>

#include "cpu/kernel_table.h"
#include "cpu/targets.h"

QFUSE_DECLARE_TARGET(avx2)
QFUSE_DECLARE_TARGET(avx512)
QFUSE_DECLARE_TARGET(avx512_vnni)
QFUSE_DECLARE_TARGET(avx512_bf16)

namespace qfuse::cpu {
namespace {

constexpr Features kAvx2 = 1;    // with FMA and F16C
constexpr Features kAvx512 = 2;  // F, BW, DQ and VL
constexpr Features kVnni = 4;
constexpr Features kVbmi = 8;
constexpr Features kBf16 = 16;

// Clang 14's __builtin_cpu_supports does not know this one.
bool has_f16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

}  // namespace

std::span<const KernelEntry> kernel_entries() {
  static constexpr std::array<KernelEntry, 5> kEntries{{
      {Isa::portable, nullptr, 0, portable::install_all},
      {Isa::avx2, nullptr, kAvx2, avx2::install_all},
      {Isa::avx512, nullptr, kAvx2 | kAvx512, avx512::install_all},
      {Isa::avx512, "vnni", kAvx2 | kAvx512 | kVnni, avx512_vnni::install_int8_product},
      {Isa::avx512, "bf16", kAvx2 | kAvx512 | kVbmi | kBf16, avx512_bf16::install_float_product},
  }};
  return kEntries;
}

Features detected_features() {
  __builtin_cpu_init();
  Features features = 0;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c()) features |= kAvx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    features |= kAvx512;
  }
  if (__builtin_cpu_supports("avx512vnni")) features |= kVnni;
  if (__builtin_cpu_supports("avx512vbmi")) features |= kVbmi;
  if (__builtin_cpu_supports("avx512bf16")) features |= kBf16;
  return features;
}

}  // namespace qfuse::cpu
