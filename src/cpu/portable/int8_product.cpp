#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Every CPU multiplies fp32 vectors quickly, and a block's sum, at most 2^21, is exact in them.
struct Int8InFp32Dot {
  using Sum = F32;
  static constexpr int kSteps = 4;
  static constexpr bool kInteger = true;
  static constexpr uint32_t kWeightOffset = 0;

  explicit Int8InFp32Dot(const CodeTable* /*table*/) {}

  static void expand(U32 codes, U32 (&operands)[kSteps]) {
    unrolled<kSteps>([&](int step) { operands[step] = as<U32>(to_float(as<I32>(codes << (24 - 8 * step)) >> 24)); });
  }

  static Sum add(Sum sum, U32 weights, U32 x) { return multiply_add(as<F32>(weights), as<F32>(x), sum); }
};

}  // namespace

void install_int8_product(Kernels& kernels) { Tiles<Int8InFp32Dot>::install(kernels.int8_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
