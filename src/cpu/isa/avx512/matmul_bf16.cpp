// Float products with vdpbf16ps.
#include "cpu/isa/avx512/byte_lookup.h"
#include "cpu/isa/avx512/word_lookups.h"
#include "cpu/matmul/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Every code is exact in bf16. vdpbf16ps flushes subnormals, but codes give none: scales are applied later, and all
// their products and sums are multiples of 2^-44.
template <typename Lookup>
class Bf16Dot : public FloatDot {
 public:
  static constexpr int kSteps = Lookup::kPairs;
  static constexpr int kCodes = 2 * kSteps;

  explicit Bf16Dot(const CodeTable* table) : lookup_(*table) {}

  void expand(U32 words, U32 (&operands)[kSteps]) const { lookup_(words, operands); }

  static Sum add(Sum sum, U32 weights, U32 x) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));  // The intrinsic makes GCC 12 copy the sums.
    return sum;
  }

 private:
  Lookup lookup_;
};

}  // namespace

void install_products(Kernels& kernels) {
  kernels.float8_product = Tiles<Bf16Dot<ByteLookup>>::kernels();
  kernels.fp4_weight_product = Tiles<Bf16Dot<Fp4WordLookup>>::kernels();
}

}  // namespace qfuse::cpu::QFUSE_TARGET
