// All the kernels. team.h says what a job is.
#pragma once

#include <variant>

#include "cuda/kernels/elements.h"
#include "cuda/kernels/exchange.h"
#include "cuda/kernels/few_rows.h"
#include "cuda/kernels/rows.h"

namespace qfuse::cuda {

using Job = std::variant<NormJob, RowNormJob, QuantizeJob, RowQuantizeJob, QuantizeTensorJob, DequantizeJob, OperandJob,
                         ScalesJob, AddBlockJob, ExtremeScalesJob, EpilogueJob, AlignedEpilogueJob, EncodeJob, SumJob,
                         DecodeJob, CopyJob, PackScalesJob, ReduceJob, FewRowsJob<formats::Int8, formats::Int8, false>,
                         FewRowsJob<formats::E4M3, formats::E4M3, false>,
                         FewRowsJob<formats::E4M3, formats::E4M3, true>, FewRowsJob<formats::E2M1, formats::E2M1, true>,
                         FewRowsJob<Brain, formats::E4M3, false>, FewRowsJob<Brain, formats::E2M1, true>,
                         FewRowsJob<Brain, AnyFloat8, false>, FewRowsJob<Brain, AnyFloat8, true>>;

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
