// Float products with vdpbf16ps.
#include "cpu/isa/avx512/byte_lookup.h"
#include "cpu/isa/avx512/word_lookups.h"
#include "cpu/isa/x86/in_place.h"
#include "cpu/matmul/kernels/half_dots.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

struct PairSums {
  static F32 add(F32 sum, U32 weights, U32 x) {
    vdpbf16ps(sum, weights, x);
    return sum;
  }
};

// Every code is exact in bf16. vdpbf16ps flushes subnormals, but codes give none: scales are applied later, and all
// their products and sums are multiples of 2^-44.
template <typename Lookup>
class Bf16Dot : public FloatDotFor<2 * Lookup::kPairs>, public PairSums {
 public:
  static constexpr int kSteps = Lookup::kPairs;

  explicit Bf16Dot(const CodeTable& table) : lookup_(table) {}

  void expand(U32 words, U32 (&operands)[kSteps]) const { lookup_(words, operands); }

 private:
  Lookup lookup_;
};

// Here subnormal weights, activations and sums count as zero.
struct Bf16WeightsDot : SixteenBitDot<DataType::bfloat16>, PairSums {
  static constexpr int kSteps = 1;

  using SixteenBitDot::SixteenBitDot;
  static void expand(U32 words, U32 (&operands)[kSteps]) { operands[0] = words; }
};

}  // namespace

void install_matmuls(Kernels& kernels) {
  kernels.matmuls.add(Tiles<Bf16Dot<ByteLookup>>::record());
  kernels.matmuls.add(Tiles<Bf16Dot<Fp4WordLookup>>::record());
  add_sixteen_bit_kernel<Bf16WeightsDot>(kernels);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
