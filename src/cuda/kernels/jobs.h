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
constexpr int kMostThreads = kBlockThreads;
template <typename Kind>
requires requires { Kind::kMostThreads; }
constexpr int kMostThreads<Kind> = Kind::kMostThreads;  // NOLINT(misc-definitions-in-headers): it is a template.

template <typename Kind>
constexpr int threads_of(const Kind& job) {
  if constexpr (requires { job.threads(); }) return job.threads();
  return kBlockThreads;
}

template <typename Kind>
constexpr int64_t shared_bytes_of(const Kind& job) {
  if constexpr (requires { job.shared_bytes(); }) return job.shared_bytes();
  return kSlotsBytes;
}

}  // namespace qfuse::cuda
