// AMX's instructions. GCC 12's intrinsics do not tell the compiler which memory they read.
#pragma once

#include <cstdint>

namespace qfuse::cpu::QFUSE_TARGET {

inline void ldtilecfg(const void* configuration) { asm volatile("ldtilecfg (%0)" : : "r"(configuration) : "memory"); }
inline void tilerelease() { asm volatile("tilerelease"); }

template <int kTile>
void tilezero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

// Strides are in bytes.
template <int kTile>
void tileloadd(const void* start, int64_t stride) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(start), "r"(stride) : "memory");
}

template <int kTile>
void tilestored(void* start, int64_t stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(kTile), "r"(start), "r"(stride) : "memory");
}

// sums += left x right, for signed bytes on the left and unsigned ones on the right.
template <int kSums, int kLeft, int kRight>
void tdpbsud() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace qfuse::cpu::QFUSE_TARGET
