// From a row of totals to the product p, and from the ranks' sum to a layer's output.
#include "cpu/kernels.h"
#include "cpu/kernels/lanes.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

template <bool kInteger>
[[gnu::flatten]] void rescale(uint32_t* totals, int64_t count, uint32_t row_offset, const uint32_t* bias,
                              const float* column_scales, float row_scale) {
  for_each_vector(count, [=](auto at) {
    const F32 biased = kInteger ? to_float(as<I32>(load_bits<U32>(totals, at) + row_offset + load_bits<U32>(bias, at)))
                                : load_bits<F32>(totals, at) + load_bits<F32>(bias, at);
    store_bits(biased * load_bits<F32>(column_scales, at) * row_scale, totals, at);
  });
}

template <DataType kType>
[[gnu::flatten]] void add_terms(const std::byte* sum, const float* bias, const std::byte* residual, int64_t count,
                                std::byte* output) {
  for_each_vector(count, [=](auto at) {
    F32 value = load<kType>(sum, at);
    if (bias != nullptr) value += load_bits<F32>(bias, at);
    if (residual != nullptr) value += load<kType>(residual, at);
    store<kType>(value, output, at);
  });
}

}  // namespace

void install_epilogue(Kernels& kernels) {
  kernels.rescale_integers = rescale<true>;
  kernels.rescale_floats = rescale<false>;
  for_each_float_type([&]<DataType kType>() { kernels.add_terms[kType] = add_terms<kType>; });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
