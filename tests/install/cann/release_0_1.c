/* A C program written against release 0.1. Every later release must build and pass it unchanged. */
#include <aclnnop/aclnn_add_layer_norm_quant.h>
#include <aclnnop/aclnn_quant_matmul_all_reduce_v4.h>
#include <stdlib.h>

enum { kSide = 2 };

#define EXPECT(holds) ((holds) ? (void)0 : (printf("failed at line %d\n", __LINE__), exit(1)))

/* A vector or a square, in the host's memory. */
static aclTensor* tensor(void* data, aclDataType type, uint64_t rank) {
  const int64_t shape[] = {kSide, kSide};
  return aclCreateTensor(shape, rank, type, NULL, 0, ACL_FORMAT_ND, shape, rank, data);
}

int main(void) {
  const aclFloat16 one = aclFloatToFloat16(1);
  aclFloat16 x[] = {one, 0, 0, one}, gamma[] = {one, one}, beta[] = {0, 0}, sum[4], y[4];
  int8_t codes[4], weight[] = {3, 0, 1, 0};
  float row_scales[kSide], unused[kSide], column_scales[] = {1, 1};
  aclTensor* const x_tensor = tensor(x, ACL_FLOAT16, 2);
  aclTensor* const codes_tensor = tensor(codes, ACL_INT8, 2);
  aclTensor* const scales_tensor = tensor(row_scales, ACL_FLOAT, 1);
  int32_t device = 0;
  HcclComm comm;
  aclrtStream stream;
  char group[128];
  uint64_t size;
  aclOpExecutor* executor;

  EXPECT(aclInit(NULL) == ACL_SUCCESS && aclrtSetDevice(device) == ACL_SUCCESS);
  EXPECT(aclrtCreateStream(&stream) == ACL_SUCCESS);
  EXPECT(HcclCommInitAll(1, &device, &comm) == HCCL_SUCCESS && HcclGetCommName(comm, group) == HCCL_SUCCESS);

  EXPECT(aclnnAddLayerNormQuantGetWorkspaceSize(
             x_tensor, x_tensor, tensor(gamma, ACL_FLOAT16, 1), tensor(beta, ACL_FLOAT16, 1), NULL, NULL, NULL, NULL,
             NULL, "dynamic", 1e-9, true, true, codes_tensor, tensor(unused, ACL_INT8, 1), tensor(sum, ACL_FLOAT16, 2),
             scales_tensor, tensor(unused, ACL_FLOAT, 1), &size, &executor) == ACLNN_SUCCESS);
  EXPECT(aclnnAddLayerNormQuant(malloc(size + 1), size, executor, stream) == ACLNN_SUCCESS);

  EXPECT(aclnnQuantMatmulAllReduceV4GetWorkspaceSize(
             codes_tensor, tensor(weight, ACL_INT8, 2), NULL, NULL, scales_tensor, tensor(column_scales, ACL_FLOAT, 1),
             NULL, NULL, group, "sum", 0, 1, 0, 0, tensor(y, ACL_FLOAT16, 2), &size, &executor) == ACLNN_SUCCESS);
  EXPECT(aclnnQuantMatmulAllReduceV4(malloc(size + 1), size, executor, stream) == ACLNN_SUCCESS);

  EXPECT(aclrtSynchronizeStream(stream) == ACL_SUCCESS);
  EXPECT(codes[0] == 127 && codes[1] == -127 && aclFloat16ToFloat(sum[0]) == 2);
  EXPECT(aclFloat16ToFloat(y[0]) == 2 && aclFloat16ToFloat(y[2]) == -2);
  EXPECT(aclrtDestroyStream(stream) == ACL_SUCCESS && HcclCommDestroy(comm) == HCCL_SUCCESS);
  EXPECT(aclrtResetDevice(device) == ACL_SUCCESS && aclFinalize() == ACL_SUCCESS);
  printf("passed\n");
  return 0;
}
