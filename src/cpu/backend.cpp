#include "cpu/backend.h"

#include <unistd.h>

#include <cstring>

#include "core/error.h"
#include "cpu/elements.h"
#include "cpu/kernel_table.h"
#include "cpu/matmul/local_matmul.h"
#include "cpu/matmul/weights.h"
#include "cpu/norm/norm.h"
#include "cpu/quantize/quantize.h"
#include "cpu/rows/rows.h"

namespace qfuse::cpu {
namespace {

// CANN's two helper operators run once for a model, so they use neither threads nor kernels.

void pack_scales(const ScalePackingProblem& problem) {
  for (int64_t i = 0; i < problem.count; ++i) {
    const float offset = problem.offsets ? read_float(problem.offsets, 0, i) : 0;
    const uint64_t word = formats::PackedScale::encode(read_float(problem.scales, 0, i), offset, problem.rounding);
    std::memcpy(problem.words.at(0, i), &word, sizeof word);
  }
}

void convert_to_nz(const NzConversionProblem& problem) {
  using formats::Nz;
  const auto& [source, nz, workspace] = problem;
  std::memset(workspace, 0, nz.bytes());
  for (int64_t row = 0; row < nz.rows; ++row) {
    for (int64_t index = 0; index < nz.strips(); ++index) {
      const Range columns = Range{0, nz.columns}.slice(index, Nz::kStripWidth);
      std::array<std::byte, Nz::kStripWidth> spare{};
      std::memcpy(workspace + nz.offset(row, columns.begin), source.read(row, columns, spare.data()), columns.size());
    }
  }
  std::memcpy(source.data(), workspace, nz.bytes());
}

}  // namespace

std::unique_ptr<backend::Engine> Backend::open(const backend::EngineOptions& options) const {
  require(options.device == Device{}, "device is ", options.device, ", but must be cpu or a CUDA device");
  require(options.stream.value_or(nullptr) == nullptr, "stream is given, but only a CUDA device takes one");
  return std::make_unique<Engine>(kernels_in_force(), options.run_on_threads);
}

backend::MemoryUse Backend::memory_use(int /*index*/) const {
  const auto bytes_in = [](int pages) { return static_cast<size_t>(sysconf(pages) * sysconf(_SC_PAGESIZE)); };
  return {.free = bytes_in(_SC_AVPHYS_PAGES), .total = bytes_in(_SC_PHYS_PAGES)};
}

void Backend::copy(void* to, const void* from, int64_t bytes) const { std::memmove(to, from, bytes); }

void Backend::fill(void* to, int value, int64_t bytes) const { std::memset(to, value, bytes); }

// The child has neither the pool's threads nor those that were lent.
std::unique_ptr<backend::Engine> Engine::reopen_after_fork() const {
  return std::make_unique<Engine>(context_.kernels());
}

// These operators use only each thread's own scratch, and find a kernel by one look-up, so a plan has nothing to keep.

Engine::Plan<NormProblem> Engine::plan(const NormProblem& /*problem*/) {
  return {*this, 0, [this](const NormProblem& problem) { add_norm_quant(context_, problem); }};
}

Engine::Plan<QuantizeProblem> Engine::plan(const QuantizeProblem& /*problem*/) {
  return {*this, 0, [this](const QuantizeProblem& problem) { quantize(context_, problem); }};
}

Engine::Plan<DequantizeProblem> Engine::plan(const DequantizeProblem& /*problem*/) {
  return {*this, 0, [this](const DequantizeProblem& problem) { dequantize(context_, problem); }};
}

Engine::Plan<ScalePackingProblem> Engine::plan(const ScalePackingProblem& /*problem*/) {
  return {*this, 0, &pack_scales};
}

Engine::Plan<NzConversionProblem> Engine::plan(const NzConversionProblem& /*problem*/) {
  return {*this, 0, &convert_to_nz};
}

void Engine::unpack(const ProductProblem& product, bool rotated, std::span<const int64_t> rows, const Matrix& result) {
  unpack_rows(context_, product, rotated, rows, result);
}

Engine::Plan<RowsProblem> Engine::plan(const RowsProblem& /*problem*/) {
  return {*this, 0, [this](const RowsProblem& problem) { transform_rows(context_, problem); }};
}

Engine::Plan<LocalMatmulProblem> Engine::plan(const LocalMatmulProblem& /*problem*/) {
  return {*this, 0, [this](const LocalMatmulProblem& problem) { multiply_locally(context_, problem); }};
}

backend::PackedWeight Engine::pack(const ProductProblem& product, const View& scales) {
  struct Parts {
    Buffer codes;
    std::vector<float> scales;
  };
  // A scale for each group of each column is packed with the codes. Others are kept beside them, as dense floats.
  const bool with_codes = has_column_groups(product.weight_groups.format);
  const int64_t count = with_codes ? 0 : product_of(scales.shape);
  const auto parts = std::make_shared<Parts>(Parts{pack_weights(context_, product), std::vector<float>(count)});
  if (count > 0) read_floats(context_.kernels(), Matrix(scales, scales.rank()), 0, {0, count}, parts->scales.data());
  return {.memory = parts,
          .bytes = parts->codes.size() + bytes_of(DataType::float32, count),
          .codes = {parts->codes.data(), product.weights.type, Weights::Layout::packed},
          .scales = {parts->scales.data(), with_codes ? scales.type : DataType::float32, scales.shape},
          .layout = weight_layout()};
}

}  // namespace qfuse::cpu
