#include "cann_layer.h"

#include <stdexcept>

#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"

namespace bench {
namespace {

using Tensor = std::shared_ptr<aclTensor>;
using Sizes = std::vector<int64_t>;

void check(int status) {
  if (status != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

struct Rank {
  Rank() {
    int32_t device = 0;
    HcclComm comm = nullptr;
    check(aclrtSetDevice(device));
    check(aclrtCreateStream(&stream));
    check(HcclCommInitAll(1, &device, &comm));
    check(HcclGetCommName(comm, group.data()));
  }

  aclrtStream stream = nullptr;
  std::array<char, 128> group{};
};

aclDataType acl_type(qfuse::DataType type) {
  switch (type) {
    case qfuse::DataType::int8: return ACL_INT8;
    case qfuse::DataType::e4m3: return ACL_FLOAT8_E4M3FN;
    case qfuse::DataType::e5m2: return ACL_FLOAT8_E5M2;
    case qfuse::DataType::hifloat8: return ACL_HIFLOAT8;
    case qfuse::DataType::e2m1: return ACL_FLOAT4_E2M1;
    case qfuse::DataType::e8m0: return ACL_FLOAT8_E8M0;
    case qfuse::DataType::bfloat16: return ACL_BF16;
    default: return ACL_FLOAT;
  }
}

Tensor tensor(const qfuse::View& view, const Sizes& nz_storage = {}) {
  const qfuse::Dims storage = nz_storage.empty() ? view.shape : qfuse::Dims(nz_storage);
  return {aclCreateTensor(view.shape.begin(), view.rank(), acl_type(view.type), view.strides.begin(), 0,
                          nz_storage.empty() ? ACL_FORMAT_ND : ACL_FORMAT_FRACTAL_NZ, storage.begin(), storage.size(),
                          view.data),
          aclDestroyTensor};
}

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

}  // namespace

Work cann_matmul(const Layer& layer, WeightLayout layout) {
  static const Rank kRank;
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
  const int64_t group_size = x.granularity == qfuse::Granularity::mx    ? 4295032864
                             : x.granularity == qfuse::Granularity::row ? 0
                                                                        : 549764202624;

  Work work = [copies, weights, group_size, x1 = tensor(x.codes), x1_scale = scales_tensor(x),
               output = tensor(layer.output_view()), turn = size_t{0}](int64_t calls) mutable {
    while (calls-- > 0) {
      const auto& [x2, x2_scale] = weights[turn++ % weights.size()];
      uint64_t workspace = 0;
      aclOpExecutor* executor = nullptr;
      check(aclnnQuantMatmulAllReduceV4GetWorkspaceSize(x1.get(), x2.get(), nullptr, nullptr, x1_scale.get(),
                                                        x2_scale.get(), nullptr, nullptr, kRank.group.data(), "sum", 0,
                                                        1, group_size, 0, output.get(), &workspace, &executor));
      check(aclnnQuantMatmulAllReduceV4(nullptr, workspace, executor, kRank.stream));
      if (calls % 1000 == 0) check(aclrtSynchronizeStream(kRank.stream));
    }
  };
  layer.check("the CANN API", work);
  return work;
}

}  // namespace bench
