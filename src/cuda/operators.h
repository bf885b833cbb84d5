// The operators on a GPU. Each returns when its work is done.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "cuda/context.h"
#include "problem/matmul.h"

namespace qfuse::cuda {

void add_norm_quant(Context& context, const NormProblem& problem);
void quantize(Context& context, const QuantizeProblem& problem);
void dequantize(Context& context, const QuantizeProblem& problem);
void pack_scales(Context& context, const ScalePackingProblem& problem);
void convert_to_nz(Context& context, const NzConversionProblem& problem, std::byte* workspace);

// Without a call this is a plain quantized matmul.
void matmul_all_reduce(Context& context, comm::Call* call, const MatmulProblem& problem);
// For the layer floats.
void all_reduce(Context& context, comm::Call& call, const AllReduceProblem& problem);
// The plain collectives, with the arguments of ops/collectives.h.
void run_collective(Context& context, comm::Call& call, const comm::CallDescription& description, const std::byte* send,
                    std::byte* receive);

// Copies the first row of a matrix to the host's `bytes`, and gives a matrix of those.
Matrix fetch_row(Context& context, const Matrix& matrix, int64_t columns, std::vector<std::byte>& bytes);

}  // namespace qfuse::cuda
