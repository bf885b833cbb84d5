#include "support/cann_matmul.h"

#include <bit>

#include "aclnnop/aclnn_quant_matmul_all_reduce.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v2.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v3.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v4.h"
#include "aclnnop/aclnn_quant_matmul_all_reduce_v5.h"

namespace support {
namespace {

using reference::parts_of;

Array transposed(const Array& matrix) {
  Array result(matrix.type, {matrix.columns(), matrix.rows()});
  for (int64_t i = 0; i < matrix.size(); ++i) result.at(i % matrix.columns(), i / matrix.columns()) = matrix.values[i];
  return result;
}

Array reshaped(Array array, const Dims& shape) {
  array.shape = shape;
  return array;
}

Array in_pairs(const Array& scales) { return reshaped(scales, {scales.rows(), scales.columns() / 2, 2}); }

// The bits that the matmul must ignore are set.
Array packed(Array scales) {
  scales.type = DataType::uint64;
  for (double& scale : scales.values) {
    scale = static_cast<double>(std::bit_cast<uint32_t>(static_cast<float>(scale)) | uint64_t{0x7FE000001FFF});
  }
  return scales;
}

Description weight_of(Tensors& tensors, const MatmulCase& given, const Array& codes) {
  const bool plain = given.layout == WeightLayout::plain || given.layout == WeightLayout::plain_nz;
  const bool nz = given.layout == WeightLayout::transposed_nz || given.layout == WeightLayout::plain_nz;
  const Array lines = plain ? transposed(codes) : codes;
  const View stored = tensors.add(nz ? to_nz(lines) : lines);
  Description weight = View(stored.data, codes.type, {given.k, given.n}, plain ? Dims{given.n, 1} : Dims{1, given.k});
  if (nz) {
    weight.format = ACL_FORMAT_FRACTAL_NZ;
    weight.storage = stored.shape;
  }
  return weight;
}

}  // namespace

Array to_nz(const Array& matrix) {
  Array result(matrix.type, {parts_of(matrix.columns(), 32), parts_of(matrix.rows(), 16), 16, 32});
  for (int64_t i = 0; i < matrix.rows(); ++i) {
    for (int64_t j = 0; j < matrix.columns(); ++j)
      result.values[j / 32 * result.shape[1] * 512 + i * 32 + j % 32] = matrix.at(i, j);
  }
  return result;
}

MatmulCall::MatmulCall(const MatmulCase& given, const Layer& layer, const Rank& rank) : group(rank.group.c_str()) {
  const Layout free = given.free_layout();
  const Array& x_scales = layer.x.scales;
  const Array& weight_scales = layer.weight.scales;
  x1 = tensors.add(layer.x.codes);
  x2 = weight_of(tensors, given, layer.weight.codes);
  bias = tensors.add(layer.bias, free);
  x3 = tensors.add(layer.addend, free);
  output = tensors.blank(given.output, given.output_shape(), free);
  if (given.mode.mx()) {
    x1_scale = tensors.add(in_pairs(x_scales), free);
    x2_scale = tensors.add(in_pairs(weight_scales));
    group_size = kMxGroupSize;
  } else if (given.mode.blocks()) {
    const bool plain = given.layout == WeightLayout::plain || given.layout == WeightLayout::plain_nz;
    x1_scale = tensors.add(x_scales, free);
    x2_scale = tensors.add(plain ? transposed(weight_scales) : weight_scales);
    group_size = kBlockGroupSize;
  } else if (layer.x.granularity == qfuse::Granularity::row) {
    x1_scale = tensors.add(reshaped(x_scales, {x_scales.size()}), free);
    x2_scale = tensors.add(weight_scales, free);
  } else {
    x2_scale = tensors.add(packed(weight_scales), free);
  }
  if (given.exchange == Exchange::int8) {
    comm_scale1 = tensors.add(given.reference_exchange().partial_steps, free);
    comm_scale2 = tensors.add(given.reference_exchange().sum_steps, free);
  }
  comm_quant_mode = given.exchange == Exchange::fp8 ? 1 : 0;
}

Planned MatmulCall::plan() const {
  const Descriptor a(x1), b(x2), c(bias), d(x3), a_scale(x1_scale), b_scale(x2_scale), s1(comm_scale1), s2(comm_scale2),
      out(output);
  Planned planned;
  auto& [status, size, executor] = planned;
  if (version == 1) {
    status = aclnnQuantMatmulAllReduceGetWorkspaceSize(a, b, c, d, b_scale, group, reduce_op, comm_turn, stream_mode,
                                                       out, &size, &executor);
  } else if (version == 2) {
    status = aclnnQuantMatmulAllReduceV2GetWorkspaceSize(a, b, c, d, b_scale, a_scale, group, reduce_op, comm_turn,
                                                         stream_mode, out, &size, &executor);
  } else if (version == 3) {
    status = aclnnQuantMatmulAllReduceV3GetWorkspaceSize(a, b, c, d, b_scale, a_scale, s1, s2, group, reduce_op,
                                                         comm_turn, stream_mode, out, &size, &executor);
  } else if (version == 4) {
    status =
        aclnnQuantMatmulAllReduceV4GetWorkspaceSize(a, b, c, d, a_scale, b_scale, s1, s2, group, reduce_op, comm_turn,
                                                    stream_mode, group_size, comm_quant_mode, out, &size, &executor);
  } else {
    status = aclnnQuantMatmulAllReduceV5GetWorkspaceSize(a, b, c, d, a_scale, b_scale, s1, s2, group, reduce_op,
                                                         comm_mode, comm_turn, stream_mode, group_size, comm_quant_mode,
                                                         out, &size, &executor);
  }
  return planned;
}

void MatmulCall::queue(aclrtStream stream) const {
  constexpr std::array kSecondPhases{aclnnQuantMatmulAllReduce, aclnnQuantMatmulAllReduceV2,
                                     aclnnQuantMatmulAllReduceV3, aclnnQuantMatmulAllReduceV4,
                                     aclnnQuantMatmulAllReduceV5};
  const Planned planned = plan();
  ASSERT_EQ(planned.status, 0) << recent_error();
  ASSERT_EQ(planned.workspace_size, 0);
  ASSERT_EQ(kSecondPhases.at(version - 1)(nullptr, 0, planned.executor, stream), 0) << recent_error();
}

Array MatmulCall::run(aclrtStream stream) const {
  queue(stream);
  EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS) << recent_error();
  return read(output.view.value());
}

std::vector<Array> run_cann(const MatmulCase& given, int ranks) {
  std::deque<MatmulCall> calls;
  const auto group = local_ranks(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    calls.emplace_back(given, given.layer(rank), group[rank]).queue(group[rank].stream);
  std::vector<Array> outputs;
  for (int rank = 0; rank < ranks; ++rank) {
    EXPECT_EQ(aclrtSynchronizeStream(group[rank].stream), ACL_SUCCESS) << recent_error();
    outputs.push_back(read(calls[rank].output.view.value()));
  }
  return outputs;
}

}  // namespace support
