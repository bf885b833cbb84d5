// Stands in for the library's header of this name; see immintrin.h in this folder.
#pragma once

#include <immintrin.h>

#include "cpu/isa/vector_types.h"

namespace qfuse::cpu::QFUSE_TARGET {

inline void vpaddw(U32& sum, U32 terms) { sum = as<U32>(as<U16>(sum) + as<U16>(terms)); }
inline void vpaddd(U32& sum, U32 terms) { sum += terms; }
inline void vpdpbusd(U32& sum, U32 a, U32 b) { sum += x86_model::dot<uint8_t, int8_t, int32_t>(a, b); }
inline void vdpbf16ps(F32& sum, U32 a, U32 b) { sum = x86_model::dot_bf16(sum, a, b); }
inline void settle(U32& /*a*/, U32& /*b*/, U32& /*c*/) {}

}  // namespace qfuse::cpu::QFUSE_TARGET
