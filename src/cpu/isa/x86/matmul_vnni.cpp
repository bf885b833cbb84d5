// Integer products with vpdpbusd, for AVX-512 VNNI and for AVX-VNNI.
#include "cpu/isa/x86/in_place.h"
#include "cpu/matmul/kernels/group_tiles.h"
#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Vnni : WholeSums {
  static constexpr bool kUnsigned = true;

  static U32 add(U32 sum, U32 weights, U32 x) {
    vpdpbusd(sum, weights, x);
    return sum;
  }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<QuadDot<Vnni>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<Vnni>>::record());
  add_group_kernels<QuadDot<Vnni>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
