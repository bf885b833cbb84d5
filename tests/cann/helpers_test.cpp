// Packed scales, NZ conversion, descriptors and executors.
#include "aclnn/opdev/fp16_t.h"
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "aclnnop/aclnn_trans_quant_param.h"
#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "aclnnop/aclnn_trans_quant_param_v3.h"
#include "support/cann_matmul.h"

namespace support {
namespace {

struct Packing {
  std::array<float, 2> scales{1, 0.1F};
  std::array<uint64_t, 2> words{};
  Descriptor scale{View(scales.data(), DataType::float32, {2})};
  Descriptor out{View(words.data(), DataType::uint64, {2})};

  [[nodiscard]] Planned plan() const {
    Planned planned;
    planned.status =
        aclnnTransQuantParamV2GetWorkspaceSize(scale, nullptr, out, &planned.workspace_size, &planned.executor);
    return planned;
  }
};

TEST(PackedScales, CutTheMantissa) {
  Packing packing;
  Stream().run(aclnnTransQuantParamV2, packing.plan());
  EXPECT_EQ(packing.words, (std::array<uint64_t, 2>{0x00004000'3F800000, 0x00004000'3DCCC000}));
}

TEST(PackedScales, RoundAndBroadcastAnOffset) {
  Tensors tensors;
  const Descriptor scale(tensors.add(Array(DataType::float32, {1}, 1 + 0x3p-11)));
  const Descriptor offset(tensors.add(array_of(DataType::float32, {1, 3}, {-1, 2.5, 999})));
  const View words = tensors.blank(DataType::int64, {3});
  Planned planned;
  const auto plan = [&](int64_t mode, const View& out) {
    return planned.status = aclnnTransQuantParamV3GetWorkspaceSize(scale, offset, mode, Descriptor(out),
                                                                   &planned.workspace_size, &planned.executor);
  };
  EXPECT_TRUE(failed(plan(2, words), 161002, "roundMode is 2"));
  EXPECT_TRUE(failed(plan(1, View(words.data, DataType::int64, {2})), 161002, "out has shape"));
  plan(1, words);
  Stream().run(aclnnTransQuantParamV3, planned);
  EXPECT_TRUE(same(read(words), {0x00007FE0'3F804000, 0x00004040'3F804000, 0x00005FE0'3F804000}));
}

TEST(PackedScales, AreMadeOnTheHostToo) {
  const std::array scales{1.0F, 0.1F};
  const float offset = -1;
  uint64_t* words = nullptr;
  uint64_t count = 0;
  EXPECT_TRUE(failed(aclnnTransQuantParam(scales.data(), 2, nullptr, 1, &words, &count), 161002, "offsetSize is 1"));
  EXPECT_TRUE(failed(aclnnTransQuantParam(nullptr, 2, nullptr, 0, &words, &count), 161001, "scaleArray"));
  ASSERT_EQ(aclnnTransQuantParam(scales.data(), 2, &offset, 1, &words, &count), 0);
  EXPECT_EQ(std::vector(words, words + count), (std::vector<uint64_t>{0x7FE0'3F800000, 0x7FE0'3DCCC000}));
  std::free(words);
}

TEST(Descriptors, ScalarsAndBoolArraysCheckTheirValues) {
  float value = 1;
  const aclScalar* const scalar = aclCreateScalar(&value, ACL_FLOAT);
  EXPECT_NE(scalar, nullptr);
  EXPECT_EQ(aclDestroyScalar(scalar), 0);
  EXPECT_EQ(aclCreateScalar(&value, ACL_DT_UNDEFINED), nullptr);
  EXPECT_TRUE(mentions(recent_error(), "dataType is"));
  EXPECT_EQ(aclCreateBoolArray(nullptr, 2), nullptr);
}

TEST(Nz, SizesArePadded) {
  const std::array<int64_t, 3> sizes{2, 510, 270};
  aclIntArray* const shape = aclCreateIntArray(sizes.data(), sizes.size());
  uint64_t elements = 0;
  EXPECT_EQ(aclnnCalculateMatmulWeightSizeV2(shape, ACL_INT8, &elements), 0);
  EXPECT_EQ(elements, 2 * 147456);
  EXPECT_EQ(aclnnCalculateMatmulWeightSize(shape, &elements), 0);
  EXPECT_EQ(elements, 2 * 512 * 272);
  EXPECT_TRUE(failed(aclnnCalculateMatmulWeightSizeV2(shape, ACL_DOUBLE, &elements), 161002, "dataType is DOUBLE"));
  aclDestroyIntArray(shape);
}

TEST(Nz, ConversionWorksInPlaceAndOnce) {
  const Array matrix = Random(1).any_codes(DataType::int8, {21, 70});
  const Array expected = to_nz(matrix);
  for (const Dims& strides : {Dims{70, 1}, Dims{1, 21}}) {
    Tensors tensors;
    const View room = tensors.blank(DataType::int8, expected.shape);
    const View view(room.data, DataType::int8, matrix.shape, strides);
    write(view, matrix);
    const Descriptor weight(view);
    Planned planned;
    planned.status = aclnnTransMatmulWeightGetWorkspaceSize(weight, &planned.workspace_size, &planned.executor);
    aclFormat format = ACL_FORMAT_ND;
    aclGetFormat(weight, &format);
    EXPECT_EQ(format, ACL_FORMAT_FRACTAL_NZ);
    const Stream stream;
    aclSetAclOpExecutorRepeatable(planned.executor);
    EXPECT_TRUE(
        failed(aclnnTransMatmulWeight(nullptr, planned.workspace_size, planned.executor, stream), 161001, "workspace"));
    EXPECT_TRUE(failed(aclnnTransMatmulWeight(room.data, 1, planned.executor, stream), 161002, "workspaceSize is 1"));
    stream.run(aclnnTransMatmulWeight, planned);
    aclDestroyAclOpExecutor(planned.executor);
    EXPECT_TRUE(same(read(room), expected));
    EXPECT_TRUE(failed(aclnnTransMatmulWeightGetWorkspaceSize(weight, &planned.workspace_size, &planned.executor),
                       161002, "FRACTAL_NZ"));
  }
}

TEST(Descriptors, GiveBackWhatTheyWereTold) {
  const std::array<int64_t, 2> shape{3, 5};
  float data = 0;
  aclTensor* const tensor =
      aclCreateTensor(shape.data(), 2, ACL_BF16, nullptr, 7, ACL_FORMAT_NCL, shape.data(), 1, &data);
  const auto list = [&](auto getter) {
    int64_t* values = nullptr;
    uint64_t count = 0;
    EXPECT_EQ(getter(tensor, &values, &count), 0);
    std::vector copy(values, values + count);
    delete[] values;
    return copy;
  };
  EXPECT_EQ(list(aclGetViewShape), (std::vector<int64_t>{3, 5}));
  EXPECT_EQ(list(aclGetViewStrides), (std::vector<int64_t>{5, 1}));
  EXPECT_EQ(list(aclGetStorageShape), (std::vector<int64_t>{3}));
  int64_t offset = 0;
  aclDataType type = ACL_FLOAT;
  void* address = nullptr;
  aclGetViewOffset(tensor, &offset);
  aclGetDataType(tensor, &type);
  aclGetRawTensorAddr(tensor, &address);
  EXPECT_EQ(std::tuple(offset, type, address), std::tuple(7, ACL_BF16, &data));
  EXPECT_EQ(aclDestroyTensor(tensor), 0);
  EXPECT_EQ(aclDestroyTensor(nullptr), 0);
}

TEST(Descriptors, MayNotRunPastTheirBlock) {
  const Stream stream;
  void* block = nullptr;
  ASSERT_EQ(aclrtMalloc(&block, 15, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
  const Packing packing;
  // The block is padded to 256 bytes.
  void* const near_end = static_cast<std::byte*>(block) + 248;
  aclSetRawTensorAddr(packing.out, near_end);
  EXPECT_TRUE(failed(packing.plan(), 161002, "out spans 16 bytes"));
  Description shifted = View(near_end, DataType::uint64, {1});
  shifted.offset = 1;
  Planned planned;
  planned.status =
      aclnnTransQuantParamV2GetWorkspaceSize(Descriptor(View(block, DataType::float32, {1})), nullptr,
                                             Descriptor(shifted), &planned.workspace_size, &planned.executor);
  EXPECT_TRUE(failed(planned, 161002, "out spans 16 bytes"));
  aclrtFree(block);
}

TEST(Executors, AreSpentByASecondPhaseEvenIfItFails) {
  const Stream stream;
  const Packing packing;
  EXPECT_TRUE(failed(aclnnTransQuantParamV2(nullptr, 0, nullptr, stream), 161001, "executor is null"));
  aclOpExecutor* const executor = packing.plan().executor;
  EXPECT_TRUE(failed(aclnnTransMatmulWeight(nullptr, 0, executor, stream), 161002, "made for aclnnTransQuantParamV2"));
  EXPECT_TRUE(failed(aclnnTransQuantParamV2(nullptr, 0, executor, stream), 161002, "spent"));
  int not_a_stream = 0;
  EXPECT_TRUE(failed(aclnnTransQuantParamV2(nullptr, 0, packing.plan().executor, &not_a_stream), 361001, "stream"));
}

TEST(Executors, ARepeatableOneReadsAddressesAnew) {
  const Stream stream;
  const Packing packing;
  const Planned planned = packing.plan();
  ASSERT_EQ(aclSetAclOpExecutorRepeatable(planned.executor), 0);
  std::array<uint64_t, 2> elsewhere{};
  Gate gate(stream);
  EXPECT_EQ(aclnnTransQuantParamV2(nullptr, 0, planned.executor, stream), 0);
  EXPECT_EQ(aclSetOutputTensorAddr(planned.executor, 0, packing.out, elsewhere.data()), 0);
  gate.open();
  stream.run(aclnnTransQuantParamV2, planned);
  EXPECT_NE(elsewhere[0], 0);
  EXPECT_EQ(elsewhere, packing.words);
  EXPECT_EQ(aclDestroyAclOpExecutor(planned.executor), 0);
}

TEST(HalfPrecision, ConvertsByValueAndSaturates) {
  EXPECT_EQ(op::fp16_t(2).val, 0x4000);
  EXPECT_EQ(static_cast<float>(op::fp16_t(uint16_t{0x3C00})), 1);
  EXPECT_EQ(aclFloat16ToFloat(aclFloatToFloat16(-1e9F)), -65504);
  EXPECT_EQ(aclDataTypeSize(ACL_BF16), 2);
}

}  // namespace
}  // namespace support
