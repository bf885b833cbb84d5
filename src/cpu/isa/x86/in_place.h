// Instructions that update a sum in its own register. With the intrinsics, GCC 12 regroups a tile's additions, and
// copies or spills its sums on every step.
#pragma once

#include "cpu/isa/vector_types.h"

namespace qfuse::cpu::QFUSE_TARGET {

inline void vpaddw(U32& sum, U32 terms) { asm("vpaddw %1, %0, %0" : "+v"(sum) : "v"(terms)); }
inline void vpaddd(U32& sum, U32 terms) { asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(terms)); }

inline void vpdpbusd(U32& sum, U32 unsigned_bytes, U32 signed_bytes) {
  if constexpr (kVectorBytes == 64) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
  }
}

inline void vdpbf16ps(F32& sum, U32 a, U32 b) { asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); }

// No instruction: it makes the compiler finish these values here, and so bounds the registers that it needs.
inline void settle(U32& a, U32& b, U32& c) { asm("" : "+v"(a), "+v"(b), "+v"(c)); }

}  // namespace qfuse::cpu::QFUSE_TARGET
