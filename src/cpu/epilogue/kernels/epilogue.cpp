// From the ranks' sum to a layer's output.
#include "cpu/isa/lanes.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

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
  for_each_float_type([&]<DataType kType>() { kernels.add_terms[kType] = add_terms<kType>; });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
