// From a row of totals to the product p.
#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

template <bool kInteger>
[[gnu::flatten]] void dequantize(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                                 const float* column_scales, float row_scale) {
  for_each_vector(count, [=](auto at) {
    const F32 biased = kInteger ? to_float(as<I32>(load_bits<U32>(totals, at) + row_offset + load_bits<U32>(bias, at)))
                                : load_bits<F32>(totals, at) + load_bits<F32>(bias, at);
    store_bits(biased * load_bits<F32>(column_scales, at) * row_scale, totals, at);
  });
}

// A float times two powers of two is exact in a double.
void add_widely_scaled(const float* sums, const float* column_scales, float row_scale, int64_t count, float* totals) {
  for (int64_t i = 0; i < count; ++i) {
    totals[i] += static_cast<float>(static_cast<double>(sums[i]) * column_scales[i] * row_scale);
  }
}

}  // namespace

void install_epilogue(Kernels& kernels) {
  kernels.int8_product.dequantize = dequantize<true>;
  kernels.float_product.dequantize = dequantize<false>;
  kernels.add_widely_scaled = add_widely_scaled;
}

}  // namespace qfuse::cpu::QFUSE_TARGET
