#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// vpdpbusd wants one side unsigned. Offsetting the weights needs a correction by row, which is known once the
// activations are packed; offsetting the activations would need a pass over the weights.
struct VnniDot {
  using Sum = U32;
  static constexpr int kSteps = 1;
  static constexpr bool kInteger = true;
  static constexpr uint32_t kWeightOffset = 128;

  explicit VnniDot(const CodeTable* /*table*/) {}

  static void expand(U32 codes, U32 (&operands)[kSteps]) { operands[0] = codes; }

  static Sum add(Sum sum, U32 weights, U32 x) {
    // With the intrinsic, GCC 12 copies every accumulator on each step.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
    return sum;
  }
};

}  // namespace

void install_int8_product(Kernels& kernels) { Tiles<VnniDot>::install(kernels.int8_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
