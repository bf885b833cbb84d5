#include "cpu/kernels/fp32_dot.h"
#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Every code is exact in bf16. vdpbf16ps flushes subnormals, but none can arise: scales are applied later, and all
// products and sums of codes are multiples of 2^-44.
class Bf16Dot {
 public:
  using Sum = F32;
  static constexpr int kSteps = 2;
  static constexpr bool kInteger = false;
  static constexpr uint32_t kWeightOffset = 0;

  explicit Bf16Dot(const CodeTable* table) : negative_zero_is_nan_(table->negative_zero_is_nan) {
    unrolled<2>([&](int part) {
      low_[part] = load_bits<U32>(table->low_bytes.data() + part * kVectorBytes);
      high_[part] = load_bits<U32>(table->high_bytes.data() + part * kVectorBytes);
    });
  }

  void expand(U32 codes, U32 (&operands)[kSteps]) const {
    Bf16Pairs pairs = join_bytes(look_up(low_, codes), look_up(high_, codes) | (codes & 0x80808080));
    if (negative_zero_is_nan_) pairs = with_nan_for_negative_zero(pairs);
    operands[0] = pairs.even;
    operands[1] = pairs.odd;
  }

  static Sum add(Sum sum, U32 weights, U32 x) { return _mm512_dpbf16_ps(sum, as<__m512bh>(weights), as<__m512bh>(x)); }

 private:
  static U32 look_up(const U32 (&bytes)[2], U32 codes) {
    return as<U32>(_mm512_permutex2var_epi8(raw(bytes[0]), raw(codes), raw(bytes[1])));
  }

  U32 low_[2];
  U32 high_[2];
  bool negative_zero_is_nan_;
};

}  // namespace

void install_float_product(Kernels& kernels) { Tiles<Bf16Dot>::install(kernels.float_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
