// Integer products with sdot.
#include "cpu/matmul/kernels/group_tiles.h"
#include "cpu/matmul/kernels/integer_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct Sdot : WholeSums {
  static constexpr bool kUnsigned = false;

  static U32 add(U32 sum, U32 weights, U32 x) {
    return as<U32>(vdotq_s32(as<int32x4_t>(sum), as<int8x16_t>(weights), as<int8x16_t>(x)));
  }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<QuadDot<Sdot>>::record());
  kernels.matmuls.add(Tiles<NibbleDot<Sdot>>::record());
  add_group_kernels<QuadDot<Sdot>>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
