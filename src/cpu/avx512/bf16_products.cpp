// Float products with vdpbf16ps, and VBMI's look-ups.
#include "cpu/avx512/word_lookups.h"
#include "cpu/kernels/tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

class ByteLookup {
 public:
  static constexpr int kPairs = 2;

  explicit ByteLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<2>([&](int part) {
      low_[part] = load_bits<U32>(table.low_bytes.data() + part * kVectorBytes);
      high_[part] = load_bits<U32>(table.high_bytes.data() + part * kVectorBytes);
    });
  }

  void operator()(U32 words, U32 (&pairs)[kPairs]) const {
    join_bytes(look_up(low_, words), look_up(high_, words) | (words & 0x80808080), pairs[0], pairs[1]);
    if (negative_zero_is_nan_) make_negative_zero_nan(pairs);
  }

 private:
  static U32 look_up(const U32 (&bytes)[2], U32 codes) {
    return as<U32>(_mm512_permutex2var_epi8(raw(bytes[0]), raw(codes), raw(bytes[1])));
  }

  U32 low_[2];
  U32 high_[2];
  bool negative_zero_is_nan_;
};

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
