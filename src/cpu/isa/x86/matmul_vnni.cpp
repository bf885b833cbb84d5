// Integer products with vpdpbusd, for AVX-512 VNNI and for AVX-VNNI.
#include "cpu/matmul/kernels/integer_dots.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Vnni : WholeSums {
  static constexpr bool kUnsigned = true;

  static U32 add(U32 sum, U32 weights, U32 x) {
    // With the intrinsic, GCC 12 copies every accumulator on each step.
    if constexpr (kVectorBytes == 64) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
    } else {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
    }
    return sum;
  }
};

}  // namespace

void install_products(Kernels& kernels) {
  kernels.int8_product = Tiles<QuadDot<Vnni>>::kernels();
  kernels.fp4_product = Tiles<NibbleDot<Vnni>>::kernels();
}

}  // namespace qfuse::cpu::QFUSE_TARGET
