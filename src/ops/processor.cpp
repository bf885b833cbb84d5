#include "ops/processor.h"

#include "cpu/conversions.h"
#include "cpu/norm/norm.h"
#include "cpu/quantize/quantize.h"
#include "cuda/operators.h"
#include "ops/all_reduce.h"
#include "ops/collectives.h"
#include "ops/matmul_all_reduce.h"

namespace qfuse::ops {
namespace {

// The ranks compare a hash of the int8 exchange's scales, which the host cannot read where they are.
uint64_t hash_on_gpu(cuda::Context& gpu, comm::Communicator& communicator, ExchangeProblem problem) try {
  std::array<std::vector<std::byte>, 2> copies;
  if (problem.kind == ExchangeKind::int8) {
    problem.partial_scales = cuda::fetch_row(gpu, problem.partial_scales, problem.columns, copies[0]);
    problem.sum_scales = cuda::fetch_row(gpu, problem.sum_scales, problem.columns, copies[1]);
  }
  return scales_hash(problem);
} catch (const std::exception& error) {
  communicator.abandon(error.what());
  throw;
}

void run_on_gpus(comm::Communicator& communicator, comm::CallDescription description,
                 FunctionRef<void(comm::Call&)> body) {
  description.on_gpu = 1;
  communicator.run(description, body);
}

}  // namespace

Device Processor::device() const { return gpu == nullptr ? Device{} : Device{Device::Kind::cuda, gpu->gpu()}; }

void Processor::add_norm_quant(const NormProblem& problem) const {
  gpu == nullptr ? cpu::add_norm_quant(cpu, problem) : cuda::add_norm_quant(*gpu, problem);
}

void Processor::quantize(const QuantizeProblem& problem) const {
  gpu == nullptr ? cpu::quantize(cpu, problem) : cuda::quantize(*gpu, problem);
}

void Processor::dequantize(const QuantizeProblem& problem) const {
  gpu == nullptr ? cpu::dequantize(cpu, problem) : cuda::dequantize(*gpu, problem);
}

void Processor::pack_scales(const ScalePackingProblem& problem) const {
  gpu == nullptr ? cpu::pack_scales(problem) : cuda::pack_scales(*gpu, problem);
}

void Processor::convert_to_nz(const NzConversionProblem& problem, std::byte* workspace) const {
  gpu == nullptr ? cpu::convert_to_nz(problem, workspace) : cuda::convert_to_nz(*gpu, problem, workspace);
}

void Processor::matmul_all_reduce(comm::Communicator* communicator, const MatmulProblem& problem) const {
  if (gpu == nullptr) return ops::matmul_all_reduce(cpu, communicator, problem);
  if (communicator == nullptr) return cuda::matmul_all_reduce(*gpu, nullptr, problem);
  run_on_gpus(*communicator,
              describe(problem, problem.exchange ? hash_on_gpu(*gpu, *communicator, *problem.exchange) : 0),
              [&](comm::Call& call) { cuda::matmul_all_reduce(*gpu, &call, problem); });
}

void Processor::all_reduce(comm::Communicator& communicator, const AllReduceProblem& problem) const {
  if (gpu == nullptr) {
    communicator.run(describe(problem, scales_hash(problem.exchange)),
                     [&](comm::Call& call) { ops::all_reduce(cpu, call, problem); });
  } else {
    run_on_gpus(communicator, describe(problem, hash_on_gpu(*gpu, communicator, problem.exchange)),
                [&](comm::Call& call) { cuda::all_reduce(*gpu, call, problem); });
  }
}

void Processor::run_collective(comm::Communicator& communicator, const comm::CallDescription& description,
                               const std::byte* send, std::byte* receive) const {
  if (gpu == nullptr) return ops::run_collective(cpu, communicator, description, send, receive);
  run_on_gpus(communicator, description,
              [&](comm::Call& call) { cuda::run_collective(*gpu, call, description, send, receive); });
}

}  // namespace qfuse::ops
