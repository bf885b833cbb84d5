// From a finished sum to a layer's output. Each step is one correctly rounded operation, so every instruction set
// agrees.
#include "cpu/isa/lanes.h"
#include "cpu/kernels.h"

namespace qfuse::cpu::QFUSE_TARGET {
namespace {

template <DataType kType, typename Lanes>
F32 with_terms(F32 sum, EpilogueTerms terms, Lanes at) {
  if (terms.bias != nullptr) sum += load_bits<F32>(terms.bias, at);
  if (terms.residual != nullptr) sum += load<kType>(terms.residual, at);
  return sum;
}

template <DataType kType>
[[gnu::flatten]] void from_sum(const std::byte* sum, EpilogueTerms terms, int64_t count, std::byte* output) {
  for_each_vector(count,
                  [=](auto at) { store<kType>(with_terms<kType>(load<kType>(sum, at), terms, at), output, at); });
}

template <DataType kType>
[[gnu::flatten]] void from_product(const float* product, const std::byte* addend, EpilogueTerms terms, int64_t count,
                                   std::byte* output) {
  const auto sum = [=](auto at) {
    const F32 p = load_bits<F32>(product, at);
    return addend == nullptr ? p : rounded_to<kType>(p) + load<kType>(addend, at);
  };
  // Without terms, the store is the sum's rounding.
  if (terms.bias == nullptr && terms.residual == nullptr)
    return for_each_vector(count, [=](auto at) { store<kType>(sum(at), output, at); });
  for_each_vector(count,
                  [=](auto at) { store<kType>(with_terms<kType>(rounded_to<kType>(sum(at)), terms, at), output, at); });
}

void copy_past_caches(const std::byte* source, int64_t bytes, std::byte* target) {
  const auto to_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(target) % kCacheLine);
  int64_t done = to_line < bytes ? to_line : bytes;
  std::memcpy(target, source, done);
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
    __builtin_prefetch(source + done + 2 * kNearBytes);
    for (int64_t byte = done; byte < done + kCacheLine; byte += kVectorBytes)
      store_past_caches(load_bits<U32>(source + byte), target + byte);
  }
  std::memcpy(target + done, source + done, bytes - done);
}

}  // namespace

void install_epilogue(Kernels& kernels) {
  kernels.copy_past_caches = copy_past_caches;
  kernels.finish_stores = finish_stores_past_caches;
  for_each_float_type([&]<DataType kType>() { kernels.epilogues[kType] = {from_product<kType>, from_sum<kType>}; });
}

}  // namespace qfuse::cpu::QFUSE_TARGET
