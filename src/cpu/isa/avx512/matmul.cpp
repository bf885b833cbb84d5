#include "cpu/isa/avx512/word_lookups.h"
#include "cpu/isa/x86/pair_dots.h"
#include "cpu/matmul/kernels/group_tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Pairs {
  static U32 multiply(U32 a, U32 b) { return as<U32>(_mm512_madd_epi16(raw(a), raw(b))); }
  static U32 multiply_bytes(U32 a, U32 b) { return as<U32>(_mm512_maddubs_epi16(raw(a), raw(b))); }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<Int16Dot<Pairs>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<Float8WordLookup>>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<Fp4WordLookup>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<HalfSums<Pairs>>>::record());
  add_group_kernels<Int16Dot<Pairs>, QuadDot<HalfSums<Pairs>>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
