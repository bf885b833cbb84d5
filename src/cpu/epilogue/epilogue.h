// The epilogue on the CPU. It takes a sum one run at a time, while that is in the cache, from whichever thread made
// it. A run is at most kMostRunColumns neighbouring columns of one row.
#pragma once

#include "cpu/kernels.h"
#include "cpu/matmul/blocking.h"
#include "cpu/scratch.h"
#include "problem/epilogue.h"

namespace qfuse::cpu {

constexpr int64_t kMostRunColumns = kMaxNc;

// A thread's room for a run on its way to the output, which would be too much for a small stack.
struct RunScratch {
  template <DataType kWidest>
  using Run = ScratchArray<std::byte, bytes_of(kWidest, kMostRunColumns)>;

  ScratchArray<float, kMostRunColumns> input;
  ScratchArray<float, kMostRunColumns> bias;
  Run<DataType::float32> wire;
  Run<DataType::float32> summed_wire;
  Run<DataType::float64> sum;
  // Dense copies, for tensors that are strided.
  Run<DataType::float32> addend;
  Run<DataType::float32> partial_scales;
  Run<DataType::float32> sum_scales;
  Run<DataType::float32> residual;
  Run<DataType::float64> output;
};

// The kernels for an epilogue, and how its output is stored. It keeps no address, so it serves every epilogue with the
// same types, strides and terms.
class EpiloguePlan {
 public:
  EpiloguePlan(const Kernels& kernels, const Epilogue& epilogue, int64_t elements);

  // For a product that is the whole sum, but for its addend. That is dense, or null.
  void from_product(const Epilogue& epilogue, int64_t row, Range columns, const float* product, const std::byte* addend,
                    RunScratch& scratch) const;

  // Calls `make` with a dense place for the sum, in the output's type. Without terms, that is the output itself.
  template <typename Make>
  void from_sum(const Epilogue& epilogue, int64_t row, Range columns, RunScratch& scratch, const Make& make) const {
    std::byte* const sum = scratch.sum.data();
    if (!epilogue.has_terms()) return epilogue.output.write(row, columns, sum, make);
    make(sum);
    from_stored_sum(epilogue, row, columns, sum, scratch);
  }

  // For a sum that lies in memory already, in the output's type. Each thread must call finish_copies() after its last.
  void from_stored_sum(const Epilogue& epilogue, int64_t row, Range columns, const std::byte* sum,
                       RunScratch& scratch) const;
  void finish_copies() const;

 private:
  template <typename Kernel>
  void write(const Epilogue& epilogue, int64_t row, Range columns, RunScratch& scratch, const Kernel& kernel) const;

  const Kernels* all_kernels_;
  EpilogueKernels kernels_{};  // null unless the output is a layer float
  bool past_caches_;           // how a stored sum without terms is copied
};

}  // namespace qfuse::cpu
