#include "cpu/isa/avx512/word_lookups.h"
#include "cpu/isa/x86/pair_dots.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Pairs {
  static U32 multiply(U32 a, U32 b) { return as<U32>(_mm512_madd_epi16(raw(a), raw(b))); }
  static U32 multiply_bytes(U32 a, U32 b) { return as<U32>(_mm512_maddubs_epi16(raw(a), raw(b))); }
};

}  // namespace

void install_products(Kernels& kernels) {
  kernels.int8_product = Tiles<Int16Dot<Pairs>>::kernels();
  kernels.float8_product = Tiles<Fp32Dot<Float8WordLookup>>::kernels();
  kernels.fp4_weight_product = Tiles<Fp32Dot<Fp4WordLookup>>::kernels();
  kernels.fp4_product = Tiles<NibbleDot<HalfSums<Pairs>>>::kernels();
}

}  // namespace qfuse::cpu::QFUSE_TARGET
