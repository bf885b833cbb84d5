#include "cpu/isa/avx2/float8_dots.h"
#include "cpu/isa/x86/pair_dots.h"
#include "cpu/matmul/kernels/float_dots.h"
#include "cpu/matmul/kernels/group_tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Pairs {
  static U32 multiply(U32 a, U32 b) { return as<U32>(_mm256_madd_epi16(raw(a), raw(b))); }
  static U32 multiply_bytes(U32 a, U32 b) { return as<U32>(_mm256_maddubs_epi16(raw(a), raw(b))); }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<Int16Dot<Pairs>>::record());
  // A float8 format without a Dot of its own gets the general look-up.
  kernels.matmuls.add(Tiles<LookupDot>::record());
  kernels.matmuls.add(Tiles<HiFloat8Dot, LookupDot>::record());
  kernels.matmuls.add(Tiles<HalfDot<DataType::e5m2>, LookupDot>::record());
  kernels.matmuls.add(Tiles<HalfDot<DataType::e4m3, true>, LookupDot>::record());
  kernels.matmuls.add(Tiles<HalfDot<DataType::e4m3>, EnlargingDot>::record());
  kernels.matmuls.add(Tiles<Fp32Dot<NibbleLookup>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<HalfSums<Pairs>>>::record());
  add_group_kernels<Int16Dot<Pairs>, QuadDot<HalfSums<Pairs>>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
