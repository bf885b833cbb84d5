// The operators, on whichever back end a door was given. Each returns when its work is done.
#pragma once

#include "comm/communicator.h"
#include "cpu/context.h"
#include "problem/conversions.h"
#include "problem/matmul.h"
#include "problem/norm.h"

namespace qfuse::cuda {
class Context;
}  // namespace qfuse::cuda

namespace qfuse::ops {

struct Processor {
  cpu::Context& cpu;
  cuda::Context* gpu;  // if there is one, it does all the work

  [[nodiscard]] Device device() const;

  void add_norm_quant(const NormProblem& problem) const;
  void quantize(const QuantizeProblem& problem) const;
  void dequantize(const QuantizeProblem& problem) const;
  void pack_scales(const ScalePackingProblem& problem) const;
  // The workspace has room for the result.
  void convert_to_nz(const NzConversionProblem& problem, std::byte* workspace) const;

  // These are as in the headers of their names.
  void matmul_all_reduce(comm::Communicator* communicator, const MatmulProblem& problem) const;
  void all_reduce(comm::Communicator& communicator, const AllReduceProblem& problem) const;
  void run_collective(comm::Communicator& communicator, const comm::CallDescription& description, const std::byte* send,
                      std::byte* receive) const;
};

}  // namespace qfuse::ops
