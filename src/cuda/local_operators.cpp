// The operators that need no other rank.
#include "cuda/operators.h"
#include "cuda/plan.h"

namespace qfuse::cuda {
namespace {

void run_job(Context& context, const Job& job) {
  context.run([&] { context.queue().launch(job); });
}

}  // namespace

void add_norm_quant(Context& context, const NormProblem& problem) {
  if (is_aligned_and_cached(problem)) return run_job(context, NormJob<AlignedPlace>{problem});
  run_job(context, NormJob<Place>{problem});
}

void quantize(Context& context, const QuantizeProblem& problem) {
  if (!problem.quantized.scales.format.whole_tensor()) return run_job(context, QuantizeJob{problem});
  using Pass = QuantizeTensorJob::Pass;
  auto* const largest = reinterpret_cast<uint32_t*>(
      context.scratch(Scratch::brief, bytes_of(DataType::uint32, QuantizeTensorJob::kMostShares)));
  context.run([&] {
    for (const Pass pass : {Pass::measure, Pass::encode})
      context.queue().launch(QuantizeTensorJob{problem, largest, pass});
  });
}

void dequantize(Context& context, const QuantizeProblem& problem) { run_job(context, DequantizeJob{problem}); }

void pack_scales(Context& context, const ScalePackingProblem& problem) { run_job(context, PackScalesJob{problem}); }

void convert_to_nz(Context& context, const NzConversionProblem& problem, std::byte* workspace) {
  const auto& [source, nz] = problem;
  const CopyJob tiling{source, Matrix(nz_view(workspace, source.type(), nz), 2), nz.rows, nz.columns};
  context.run([&] {
    context.queue().fill(workspace, 0, problem.nz.bytes());
    context.queue().launch(tiling);
    context.queue().copy(problem.source.data(), workspace, problem.nz.bytes());
  });
}

Matrix fetch_row(Context& context, const Matrix& matrix, int64_t columns, std::vector<std::byte>& bytes) {
  bytes.resize(bytes_of(matrix.type(), columns));
  if (columns == 0) return {};
  std::byte* const dense = context.scratch(Scratch::brief, std::ssize(bytes));
  context.run([&] {
    context.queue().launch(CopyJob{matrix, dense_matrix(dense, matrix.type(), 1, columns), 1, columns});
    context.queue().copy(bytes.data(), dense, std::ssize(bytes));
  });
  return dense_matrix(bytes.data(), matrix.type(), 1, columns);
}

}  // namespace qfuse::cuda
