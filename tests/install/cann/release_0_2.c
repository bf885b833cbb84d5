/* A C program written against release 0.2. Every later release must build and pass it unchanged. */
#include <aclnnop/aclnn_add_rms_norm_dynamic_quant.h>
#include <aclnnop/aclnn_dynamic_quant.h>
#include <aclnnop/aclnn_matmul_all_reduce.h>
#include <aclnnop/aclnn_quant_matmul_v5.h>
#include <aclnnop/aclnn_swi_glu.h>
#include <stdlib.h>

#define EXPECT(holds) ((holds) ? (void)0 : (printf("failed at line %d\n", __LINE__), exit(1)))

/* Both phases of an operator. */
#define RUN(name, ...)                                                             \
  (EXPECT(name##GetWorkspaceSize(__VA_ARGS__, &size, &executor) == ACLNN_SUCCESS), \
   EXPECT(name(malloc(size + 1), size, executor, stream) == ACLNN_SUCCESS))

/* A vector if there are no rows. */
static aclTensor* tensor(void* data, aclDataType type, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  const uint64_t rank = rows == 0 ? 1 : 2;
  return aclCreateTensor(shape + 2 - rank, rank, type, NULL, 0, ACL_FORMAT_ND, shape + 2 - rank, rank, data);
}

/* A gated MLP for one token. The norm gives (1, 1), the gates are 16, and the up projections are 2 and -2. */
int main(void) {
  const aclFloat16 one = aclFloatToFloat16(1);
  aclFloat16 ones[] = {one, one}, down[] = {one, 0, 0, one}, sum[2], both[4], inner[2], y[2];
  int8_t codes[2], gate_up[] = {8, 8, 1, -1, 8, 8, 1, -1};
  float scale, unused, column_scales[] = {1, 1, 1, 1};
  aclTensor* const x_tensor = tensor(ones, ACL_FLOAT16, 1, 2);
  aclTensor* const codes_tensor = tensor(codes, ACL_INT8, 1, 2);
  aclTensor* const scale_tensor = tensor(&scale, ACL_FLOAT, 0, 1);
  aclTensor* const both_tensor = tensor(both, ACL_FLOAT16, 1, 4);
  aclTensor* const inner_tensor = tensor(inner, ACL_FLOAT16, 1, 2);
  aclTensor* const y_tensor = tensor(y, ACL_FLOAT16, 1, 2);
  int32_t device = 0;
  HcclComm comm;
  aclrtStream stream;
  char group[128];
  uint64_t size;
  aclOpExecutor* executor;

  EXPECT(aclInit(NULL) == 0 && aclrtSetDevice(device) == 0 && aclrtCreateStream(&stream) == 0);
  EXPECT(HcclCommInitAll(1, &device, &comm) == 0 && HcclGetCommName(comm, group) == 0);

  RUN(aclnnAddRmsNormDynamicQuant, x_tensor, x_tensor, tensor(ones, ACL_FLOAT16, 0, 2), NULL, NULL, 1e-9, codes_tensor,
      tensor(&unused, ACL_INT8, 1, 2), tensor(sum, ACL_FLOAT16, 1, 2), scale_tensor, tensor(&unused, ACL_FLOAT, 0, 1));
  RUN(aclnnQuantMatmulV5, codes_tensor, tensor(gate_up, ACL_INT8, 2, 4), scale_tensor,
      tensor(column_scales, ACL_FLOAT, 0, 4), NULL, NULL, NULL, NULL, NULL, false, false, 0, both_tensor);
  RUN(aclnnSwiGlu, both_tensor, -1, inner_tensor);
  RUN(aclnnMatmulAllReduce, inner_tensor, tensor(down, ACL_FLOAT16, 2, 2), NULL, group, "sum", 0, 1, y_tensor);
  RUN(aclnnDynamicQuant, y_tensor, NULL, codes_tensor, scale_tensor);

  EXPECT(aclrtSynchronizeStream(stream) == 0);
  EXPECT(aclFloat16ToFloat(sum[1]) == 2 && aclFloat16ToFloat(y[0]) == 32 && codes[0] == 127 && codes[1] == -127);
  EXPECT(aclrtDestroyStreamForce(stream) == 0 && HcclCommDestroy(comm) == 0);
  EXPECT(aclrtResetDeviceForce(device) == 0 && aclFinalize() == 0);
  printf("passed\n");
  return 0;
}
