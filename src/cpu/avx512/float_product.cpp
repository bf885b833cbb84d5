#include "cpu/kernels/fp32_dot.h"
#include "cpu/kernels/tile.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

// Without VBMI the widest look-up has 64 words, so bit 6 of a code chooses between two of them.
class WordLookup {
 public:
  explicit WordLookup(const CodeTable& table) : negative_zero_is_nan_(table.negative_zero_is_nan) {
    unrolled<4>([&](int part) { values_[part] = load_bits<U32>(table.bf16.data() + part * kVectorBytes / 2); });
  }

  Bf16Pairs operator()(U32 codes) const {
    constexpr uint32_t kSigns = 0x80008000;
    const Bf16Pairs pairs{magnitudes_of(codes) | (codes << 8 & kSigns), magnitudes_of(codes >> 8) | (codes & kSigns)};
    return negative_zero_is_nan_ ? with_nan_for_negative_zero(pairs) : pairs;
  }

 private:
  // Reads the low seven bits of each word.
  [[nodiscard]] U32 magnitudes_of(U32 words) const {
    const __m512i lower = _mm512_permutex2var_epi16(raw(values_[0]), raw(words), raw(values_[1]));
    const __m512i upper = _mm512_permutex2var_epi16(raw(values_[2]), raw(words), raw(values_[3]));
    return as<U32>(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(raw(words), _mm512_set1_epi16(64)), lower, upper));
  }

  U32 values_[4];
  bool negative_zero_is_nan_;
};

}  // namespace

void install_float_product(Kernels& kernels) { Tiles<Fp32Dot<WordLookup>>::install(kernels.float_product); }

}  // namespace qfuse::cpu::QFUSE_TARGET
