#include "cpu/epilogue/epilogue.h"

#include <cassert>
#include <cstring>

#include "cpu/elements.h"

namespace qfuse::cpu {

EpiloguePlan::EpiloguePlan(const Kernels& kernels, const Epilogue& epilogue, int64_t elements)
    : all_kernels_(&kernels) {
  const DataType type = epilogue.output.type();
  assert(is_layer_float(type) || !epilogue.has_terms());
  assert(!epilogue.residual || epilogue.residual.type() == type);
  if (is_layer_float(type)) kernels_ = kernels.epilogues[type];
  // Such an output will have left the nearer caches before it is read, so fetching its old values would be a waste.
  constexpr int64_t kLargeBytes = 8 * kMiB;
  past_caches_ = !epilogue.has_terms() && epilogue.output.dense_rows() && bytes_of(type, elements) >= kLargeBytes;
}

// Calls `kernel(terms, output)` with all of them dense.
template <typename Kernel>
void EpiloguePlan::write(const Epilogue& epilogue, int64_t row, Range columns, RunScratch& scratch,
                         const Kernel& kernel) const {
  assert(columns.size() <= kMostRunColumns);
  if (epilogue.bias) read_floats(*all_kernels_, epilogue.bias, 0, columns, scratch.bias.data());
  const EpilogueTerms terms{epilogue.bias ? scratch.bias.data() : nullptr,
                            epilogue.residual.read(row, columns, scratch.residual.data())};
  epilogue.output.write(row, columns, scratch.output.data(), [&](std::byte* output) { kernel(terms, output); });
}

void EpiloguePlan::from_product(const Epilogue& epilogue, int64_t row, Range columns, const float* product,
                                const std::byte* addend, RunScratch& scratch) const {
  write(epilogue, row, columns, scratch, [&](EpilogueTerms terms, std::byte* output) {
    kernels_.from_product(product, addend, terms, columns.size(), output);
  });
}

void EpiloguePlan::from_stored_sum(const Epilogue& epilogue, int64_t row, Range columns, const std::byte* sum,
                                   RunScratch& scratch) const {
  write(epilogue, row, columns, scratch, [&](EpilogueTerms terms, std::byte* output) {
    if (epilogue.has_terms()) return kernels_.from_sum(sum, terms, columns.size(), output);
    const int64_t bytes = bytes_of(epilogue.output.type(), columns.size());
    if (past_caches_) return all_kernels_->copy_past_caches(sum, bytes, output);
    std::memcpy(output, sum, bytes);
  });
}

void EpiloguePlan::finish_copies() const {
  if (past_caches_) all_kernels_->finish_stores();
}

}  // namespace qfuse::cpu
