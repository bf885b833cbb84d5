#include "cuda/backend.h"

#include <cstring>

#include "core/error.h"
#include "cuda/product.h"

namespace qfuse::cuda {
namespace {

std::optional<int> gpu_holding(const void* address) {
  const Location location = driver().locate(address);
  return location.kind == Location::Kind::gpu ? std::optional(location.gpu) : std::nullopt;
}

// Works on the GPU that holds the bytes: on the caller's stream if it has one there, and else on that GPU's default
// stream, which waits for none of ours. Bytes that no GPU holds are left to the host.
void work_on_bytes(std::optional<int> holder, const Context* own, FunctionRef<void(Queue&)> enqueue,
                   FunctionRef<void()> on_host) {
  const bool on_own = own != nullptr && own->gpu() == holder;
  if (own != nullptr && !on_own) own->queue().synchronize();
  if (!holder) return on_host();
  std::optional<Context> other;
  const Context& context = on_own ? *own : other.emplace(*holder, nullptr);
  context.run([&] { enqueue(context.queue()); });
}

void copy_bytes(const Context* own, void* to, const void* from, int64_t bytes) {
  const std::optional<int> holder = gpu_holding(to);
  work_on_bytes(
      holder ? holder : gpu_holding(from), own, [&](Queue& queue) { queue.copy(to, from, bytes); },
      [&] { std::memmove(to, from, bytes); });
}

void fill_bytes(const Context* own, void* to, int value, int64_t bytes) {
  work_on_bytes(
      gpu_holding(to), own, [&](Queue& queue) { queue.fill(to, value, bytes); },
      [&] { std::memset(to, value, bytes); });
}

}  // namespace

std::unique_ptr<backend::Engine> Backend::open(const backend::EngineOptions& options) const {
  return std::make_unique<Engine>(options);
}

// Even an empty tensor needs an address.
Memory Backend::allocate(int index, int64_t bytes) const { return driver().allocate(index, bytes == 0 ? 1 : bytes); }

Memory Backend::allocate_shared(int index, int64_t bytes) const { return driver().allocate_pinned(index, bytes); }

std::optional<int> Backend::holder_of(const void* address) const { return gpu_holding(address); }

void Backend::expect_in_reach(const void* address, std::string_view name, std::optional<int> index) const {
  const Location location = driver().locate(address);
  require(location.kind != Location::Kind::host, name,
          " is in the host's pageable memory, but must be in a GPU's, or in pinned or managed memory");
  if (location.kind == Location::Kind::gpu && index && location.gpu != *index)
    refuse(name, " is in the memory of GPU ", location.gpu, ", but the call runs on GPU ", *index);
}

void Backend::copy(void* to, const void* from, int64_t bytes) const { copy_bytes(nullptr, to, from, bytes); }

void Backend::fill(void* to, int value, int64_t bytes) const { fill_bytes(nullptr, to, value, bytes); }

std::unique_ptr<backend::Engine> Engine::reopen_after_fork() const {
  refuse("context is on ", device(), " and was made before a fork, but only its own process may use it");
}

template <typename Kind, typename Problem>
Engine::Plan<Problem> Engine::plan_job() {
  return {*this, 0, [this](const Problem& problem) { context_.queue().launch(Kind{problem}); }};
}

// Only the addresses tell whether the faster kernel can run.
Engine::Plan<NormProblem> Engine::plan(const NormProblem& problem) {
  for (int index = 0; index < problem.output_count; ++index) expect_kernels_for(problem.outputs.at(index).result);
  return {*this, 0, [this](const NormProblem& given) {
            if (RowNormJob::takes(given)) return context_.queue().launch(RowNormJob{given});
            context_.queue().launch(NormJob{given});
          }};
}

Engine::Plan<QuantizeProblem> Engine::plan(const QuantizeProblem& problem) {
  expect_kernels_for(problem.quantized);
  if (!problem.quantized.scales.format.whole_tensor()) {
    return {*this, 0, [this](const QuantizeProblem& given) {
              if (RowQuantizeJob::takes(given)) return context_.queue().launch(RowQuantizeJob{given});
              context_.queue().launch(QuantizeJob{given});
            }};
  }
  // No block sees the whole tensor, so one pass leaves each share's largest value for the next.
  ScratchLayout layout;
  layout.need(Scratch::largest_values, bytes_of(DataType::uint32, QuantizeTensorJob::kMostShares));
  return {*this, layout.bytes(), [this, layout](const QuantizeProblem& given) {
            using Pass = QuantizeTensorJob::Pass;
            auto* const largest = reinterpret_cast<uint32_t*>(context_.scratch(layout, Scratch::largest_values));
            for (const Pass pass : {Pass::measure, Pass::encode})
              context_.queue().launch(QuantizeTensorJob{given, largest, pass});
          }};
}

Engine::Plan<DequantizeProblem> Engine::plan(const DequantizeProblem& problem) {
  expect_kernels_for(problem.quantized);
  return plan_job<DequantizeJob, DequantizeProblem>();
}

Engine::Plan<ScalePackingProblem> Engine::plan(const ScalePackingProblem& /*problem*/) {
  return plan_job<PackScalesJob, ScalePackingProblem>();
}

Engine::Plan<NzConversionProblem> Engine::plan(const NzConversionProblem& /*problem*/) {
  return {*this, 0, [this](const NzConversionProblem& problem) {
            const auto& [source, nz, workspace] = problem;
            Queue& queue = context_.queue();
            queue.fill(workspace, 0, nz.bytes());
            queue.launch(CopyJob{source, Matrix(nz_view(workspace, source.type(), nz), 2), nz.rows, nz.columns});
            queue.copy(source.data(), workspace, nz.bytes());
          }};
}

// Padded so that a product can take the codes without a copy, wherever it takes their type.
backend::PackedWeight Engine::pack(const ProductProblem& product, const View& scales) {
  expect_kernels_for(product);
  const Lines lines{nullptr, product.weights.type, round_up(product.n, kRowStep), padded_depth(product)};
  const int64_t code_bytes = bytes_of(lines.type, lines.rows * lines.pitch);
  const int64_t scale_count = product_of(scales.shape);
  const int64_t bytes = code_bytes + bytes_of(scales.type, scale_count);
  const Memory memory = context_.driver().allocate(context_.gpu(), bytes);
  const View kept(memory.get() + code_bytes, scales.type, scales.shape, {}, scales.device);
  context_.run([&] {
    context_.queue().launch(
        padded_copy({weight_codes(product), {}}, {{0, product.n}, {0, product.k}}, memory.get(), lines));
    context_.queue().launch(CopyJob{Matrix(scales, scales.rank()), Matrix(kept, kept.rank()), 1, scale_count});
  });
  return {memory, bytes, {memory.get(), lines.type, Weights::Layout::packed, true, lines.pitch}, kept, weight_layout()};
}

void Engine::copy(void* to, const void* from, int64_t bytes) { copy_bytes(&context_, to, from, bytes); }

void Engine::fill(void* to, int value, int64_t bytes) { fill_bytes(&context_, to, value, bytes); }

std::unique_ptr<Event> Engine::mark_time() {
  auto event = context_.driver().make_event(context_.gpu());
  context_.run([&] { context_.queue().record(*event); });
  return event;
}

backend::Calibrator& Engine::calibrator() {
  fail(ErrorCode::unavailable, "context is on ", device(),
       ", but calibration runs only on the CPU; copy the samples there, and the scales back");
}

}  // namespace qfuse::cuda
