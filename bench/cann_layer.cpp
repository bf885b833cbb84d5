#include "cann_layer.h"

#include "aclnnop/aclnn_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "aclnnop/aclnn_quant_matmul_v5.h"
#include "cann_calls.h"

namespace bench {
namespace {

Tensor scales_tensor(const qfuse::Quantized& quantized) {
  const qfuse::View& scales = quantized.scales;
  if (quantized.granularity != qfuse::Granularity::mx) return tensor(scales);
  return tensor({scales.data, scales.type, {scales.shape[0], scales.shape[1] / 2, 2}});
}

// From [n][k] to [k][n], or to that in strips of 32 columns. For NZ, k and n are multiples of 32.
Memory rearranged(const Layer& layer, WeightLayout layout) {
  const auto [m, k, n] = layer.shape;
  Memory result = layer.weight.memory.copy();
  for (int64_t column = 0; column < n; ++column) {
    for (int64_t depth = 0; depth < k; ++depth) {
      const int64_t place =
          layout == WeightLayout::plain ? depth * n + column : (column / 32 * k + depth) * 32 + column % 32;
      result.data()[place] = layer.weight.memory.data()[column * k + depth];
    }
  }
  return result;
}

int64_t group_size_for(const Layer& layer) {
  const qfuse::Granularity granularity = layer.x.layout.granularity;
  return granularity == qfuse::Granularity::mx ? 4295032864 : granularity == qfuse::Granularity::row ? 0 : 549764202624;
}

}  // namespace

Work cann_matmul(const Layer& layer, WeightLayout layout) {
  const auto [m, k, n] = layer.shape;
  std::vector<Memory> copies = layer.weight_copies;
  if (layout != WeightLayout::transposed) {
    const Memory first = rearranged(layer, layout);
    for (Memory& copy : copies) copy = first.copy();
  }
  std::vector<std::pair<Tensor, Tensor>> weights;
  for (const Memory& copy : copies) {
    const qfuse::Quantized weight = layer.weight.in(copy);
    const qfuse::View codes(weight.codes.data, weight.codes.type, {k, n},
                            layout == WeightLayout::transposed ? qfuse::Dims{1, k} : qfuse::Dims{n, 1});
    weights.emplace_back(tensor(codes, layout == WeightLayout::nz ? Sizes{n / 32, k / 16, 16, 32} : Sizes{}),
                         scales_tensor(weight));
  }
  const qfuse::Quantized x = layer.x.in(layer.x.memory);
  Work work = queued(
      [copies, weights, group_size = group_size_for(layer), x1 = tensor(x.codes), x1_scale = scales_tensor(x),
       output = tensor(layer.output_view()), turn = size_t{0}](uint64_t* workspace, aclOpExecutor** executor) mutable {
        const auto& [x2, x2_scale] = weights[turn++ % weights.size()];
        return aclnnQuantMatmulAllReduceV4GetWorkspaceSize(
            x1.get(), x2.get(), nullptr, nullptr, x1_scale.get(), x2_scale.get(), nullptr, nullptr,
            cann_rank().group.data(), "sum", 0, 1, group_size, 0, output.get(), workspace, executor);
      },
      aclnnQuantMatmulAllReduceV4);
  layer.check("the CANN API", work);
  return work;
}

Work cann_local_matmul(const Layer& layer) {
  std::vector<std::pair<Tensor, Tensor>> weights;
  for (const Memory& copy : layer.weight_copies) {
    const qfuse::Quantized weight = layer.weight.in(copy);
    weights.emplace_back(tensor(weight.codes), scales_tensor(weight));
  }
  const qfuse::Quantized x = layer.x.in(layer.x.memory);
  Work work = queued(
      [weights, group_size = group_size_for(layer), x1 = tensor(x.codes), x1_scale = scales_tensor(x),
       output = tensor(layer.output_view()), turn = size_t{0}](uint64_t* workspace, aclOpExecutor** executor) mutable {
        const auto& [x2, x2_scale] = weights[turn++ % weights.size()];
        return aclnnQuantMatmulV5GetWorkspaceSize(x1.get(), x2.get(), x1_scale.get(), x2_scale.get(), nullptr, nullptr,
                                                  nullptr, nullptr, nullptr, false, true, group_size, output.get(),
                                                  workspace, executor);
      },
      aclnnQuantMatmulV5);
  layer.check("aclnnQuantMatmulV5", work);
  return work;
}

Work cann_bf16_matmul(const Layer& layer, WeightLayout layout) {
  const auto [m, k, n] = layer.shape;
  const bool transposed = layout == WeightLayout::transposed;
  std::vector<float> values = layer.weight.values;
  for (int64_t index = 0; !transposed && index < k * n; ++index)
    values[index] = layer.weight.values[index % n * k + index / n];
  const std::array memory{in_bf16(layer.x.values), in_bf16(values)};
  Work work = queued(
      [memory, x1 = tensor({memory[0].data(), qfuse::DataType::bfloat16, {m, k}}),
       x2 = tensor(
           {memory[1].data(), qfuse::DataType::bfloat16, {k, n}, transposed ? qfuse::Dims{1, k} : qfuse::Dims{n, 1}}),
       output = tensor(layer.output_view())](uint64_t* workspace, aclOpExecutor** executor) {
        return aclnnMatmulAllReduceGetWorkspaceSize(x1.get(), x2.get(), nullptr, cann_rank().group.data(), "sum", 0, 1,
                                                    output.get(), workspace, executor);
      },
      aclnnMatmulAllReduce);
  layer.check("aclnnMatmulAllReduce", work);
  return work;
}

}  // namespace bench
