// An int8 matmul + all-reduce on two ranks, through the CANN API. One thread queues the work of both.
#include <aclnnop/aclnn_quant_matmul_all_reduce_v2.h>

#include <cstdlib>
#include <vector>

namespace {

void check(int status) {
  if (status == 0) return;
  std::fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  std::exit(1);
}

// A tensor in device memory, with one value throughout.
class Filled {
 public:
  template <typename T>
  Filled(const std::vector<int64_t>& shape, aclDataType type, T value) {
    const std::vector<T> host(shape.size() == 2 ? shape[0] * shape[1] : shape[0], value);
    const size_t bytes = host.size() * sizeof(T);
    check(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(data, bytes, host.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    tensor =
        aclCreateTensor(shape.data(), shape.size(), type, nullptr, 0, ACL_FORMAT_ND, shape.data(), shape.size(), data);
  }

  void* data = nullptr;
  aclTensor* tensor = nullptr;
};

}  // namespace

int main() {
  const int64_t m = 32, k = 64, n = 128;
  std::vector<int32_t> devices{0, 1};
  std::vector<HcclComm> comms(2);
  std::vector<aclrtStream> streams(2);
  std::vector<Filled> tensors;
  check(aclInit(nullptr));
  check(HcclCommInitAll(2, devices.data(), comms.data()));

  for (const int rank : devices) {
    check(aclrtSetDevice(rank));
    check(aclrtCreateStream(&streams[rank]));
    std::string group(128, '\0');
    check(HcclGetCommName(comms[rank], &group.front()));
    const Filled x1({m, k}, ACL_INT8, static_cast<int8_t>(rank + 1)), x2({k, n}, ACL_INT8, int8_t{1});
    const Filled x1_scale({m}, ACL_FLOAT, 1.0F), x2_scale({n}, ACL_FLOAT, 0.5F);
    const Filled output({m, n}, ACL_FLOAT16, aclFloat16{0});
    tensors.insert(tensors.end(), {x1, x2, x1_scale, x2_scale, output});

    uint64_t workspace_size = 0;
    aclOpExecutor* executor = nullptr;
    check(aclnnQuantMatmulAllReduceV2GetWorkspaceSize(x1.tensor, x2.tensor, nullptr, nullptr, x2_scale.tensor,
                                                      x1_scale.tensor, group.c_str(), "sum", 0, 1, output.tensor,
                                                      &workspace_size, &executor));
    Filled workspace({static_cast<int64_t>(workspace_size) + 1}, ACL_INT8, int8_t{0});
    tensors.insert(tensors.begin(), workspace);
    check(aclnnQuantMatmulAllReduceV2(workspace.data, workspace_size, executor, streams[rank]));
  }

  for (aclrtStream stream : streams) check(aclrtSynchronizeStream(stream));
  aclFloat16 first = 0;
  check(aclrtMemcpy(&first, sizeof first, tensors.back().data, sizeof first, ACL_MEMCPY_DEVICE_TO_HOST));
  std::printf("got %g, expected 96\n", aclFloat16ToFloat(first));

  for (const Filled& each : tensors) {
    check(aclDestroyTensor(each.tensor));
    check(aclrtFree(each.data));
  }
  for (const int rank : devices) {
    check(HcclCommDestroy(comms[rank]));
    check(aclrtResetDevice(rank));
  }
  check(aclFinalize());
}
