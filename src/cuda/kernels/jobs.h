// All the kernels. team.h says what a job is.
#pragma once

#include <variant>

#include "cuda/kernels/elements.h"
#include "cuda/kernels/exchange.h"
#include "cuda/kernels/norm.h"

namespace qfuse::cuda {

using Job = std::variant<NormJob<Place>, NormJob<AlignedPlace>, QuantizeJob, QuantizeTensorJob, DequantizeJob,
                         OperandJob, ScalesJob, AddBlockJob, ExtremeScalesJob, EpilogueJob, EncodeJob, SumJob,
                         DecodeJob, CopyJob, PackScalesJob, ReduceJob>;

template <typename Kind>
constexpr int64_t cached_vectors(const Kind& job) {
  if constexpr (requires { job.cached_vectors(); }) {
    return job.cached_vectors();
  } else {
    return 0;
  }
}

}  // namespace qfuse::cuda
