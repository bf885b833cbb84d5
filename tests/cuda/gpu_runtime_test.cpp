// CANN's runtime with QFUSE_BACKEND=cuda.
#include <numeric>

#include "aclnnop/aclnn_trans_quant_param_v2.h"
#include "cuda/gpus.h"
#include "devices/devices.h"
#include "support/cann.h"

namespace support {
namespace {

using Words = std::vector<int32_t>;

// A block of the current device.
class DeviceWords {
 public:
  explicit DeviceWords(const Words& words) : bytes(words.size() * sizeof(int32_t)) {
    EXPECT_EQ(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS) << recent_error();
    EXPECT_EQ(aclrtMemcpy(data, bytes, words.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE), ACL_SUCCESS);
  }
  DeviceWords(const DeviceWords&) = delete;
  DeviceWords& operator=(const DeviceWords&) = delete;
  ~DeviceWords() { aclrtFree(data); }

  [[nodiscard]] Words fetched() const {
    Words words(bytes / sizeof(int32_t));
    EXPECT_EQ(aclrtMemcpy(words.data(), bytes, data, bytes, ACL_MEMCPY_DEVICE_TO_HOST), ACL_SUCCESS);
    return words;
  }

  size_t bytes;
  void* data = nullptr;
};

Words counting(int32_t first, size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(OnGpuRuntime, DevicesAreDealtOutToTheGpus) {
  ASSERT_EQ(aclInit(nullptr), ACL_SUCCESS) << recent_error();
  for (int device = 0; device < 3; ++device) {
    ASSERT_EQ(aclrtSetDevice(device), ACL_SUCCESS);
    EXPECT_EQ(qfuse::devices::backend_for(qfuse::Device::Kind::cuda).holder_of(DeviceWords({1}).data),
              device % qfuse::cuda::driver().gpu_count());
    size_t free = 0;
    size_t total = 0;
    ASSERT_EQ(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total), ACL_SUCCESS);
    void* too_much = nullptr;
    EXPECT_TRUE(failed(aclrtMalloc(&too_much, 2 * total, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_MEMORY_ALLOCATION,
                       "more than the GPU has"));
    aclrtResetDevice(device);
  }
  aclFinalize();
}

TEST(OnGpuRuntime, StreamsAndEventsOrderCopiesAndFills) {
  const Stream first;
  const Stream second;
  const DeviceWords source({1, 2});
  const DeviceWords target({0, 0});
  void* pinned = nullptr;
  ASSERT_EQ(aclrtMallocHost(&pinned, 8), ACL_SUCCESS);
  std::array<aclrtEvent, 2> events{};
  for (aclrtEvent& event : events) aclrtCreateEvent(&event);

  Gate gate(first);
  aclrtRecordEvent(events[0], first);
  aclrtMemsetAsync(source.data, 8, 1, 4, first);
  aclrtRecordEvent(events[1], first);
  aclrtStreamWaitEvent(second, events[1]);
  aclrtMemcpyAsync(target.data, 8, source.data, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, second);
  aclrtMemcpyAsync(pinned, 8, target.data, 8, ACL_MEMCPY_DEVICE_TO_HOST, second);
  EXPECT_EQ(target.fetched(), (Words{0, 0}));
  gate.open();
  ASSERT_EQ(aclrtSynchronizeStream(second), ACL_SUCCESS) << recent_error();
  EXPECT_EQ(Words(static_cast<int32_t*>(pinned), static_cast<int32_t*>(pinned) + 2), (Words{0x01010101, 2}));

  float milliseconds = -1;
  EXPECT_EQ(aclrtEventElapsedTime(&milliseconds, events[0], events[1]), ACL_SUCCESS);
  EXPECT_GE(milliseconds, 0);
  EXPECT_EQ(aclrtMemset(target.data, 8, 0, 4), ACL_SUCCESS);
  EXPECT_EQ(target.fetched(), (Words{0, 2}));
  for (aclrtEvent event : events) aclrtDestroyEvent(event);
  aclrtFreeHost(pinned);
}

TEST(OnGpuRuntime, MemoryOutOfReachIsRefused) {
  const auto ranks = local_ranks(1);
  const DeviceWords near({0, 0});
  Planned planned;
  const auto plan = [&](void* scale) {
    return planned.status = aclnnTransQuantParamV2GetWorkspaceSize(
               Descriptor(View(scale, DataType::float32, {1})), nullptr,
               Descriptor(View(near.data, DataType::uint64, {1})), &planned.workspace_size, &planned.executor);
  };
  float host = 0;
  EXPECT_TRUE(failed(plan(&host), 161002, "scale is in the host's pageable memory"));
  EXPECT_TRUE(failed(HcclAllGather(&host, near.data, 1, HCCL_DATA_TYPE_FP32, ranks[0].comm, ranks[0].stream),
                     HCCL_E_PARA, "sendBuf is in the host's pageable memory"));
  if (qfuse::cuda::driver().gpu_count() == 1) return;
  aclrtSetDevice(1);
  const DeviceWords far({0});
  ASSERT_EQ(plan(far.data), 0);
  EXPECT_TRUE(failed(aclnnTransQuantParamV2(nullptr, 0, planned.executor, ranks[0].stream), 161002,
                     "in the memory of GPU 1, but the call runs on GPU 0"));
  aclrtResetDevice(1);
}

TEST(OnGpuRuntime, CollectivesCrossDevicesInSlices) {
  const int32_t count = 3 * static_cast<int32_t>(qfuse::cuda::driver().chunk_pieces()) * 32 + 5;
  constexpr HcclDataType kType = HCCL_DATA_TYPE_INT32;
  constexpr int32_t kApart = 1 << 28;
  const auto ranks = local_ranks(2);
  std::deque<DeviceWords> sent;
  std::deque<DeviceWords> received;
  std::array<aclrtStream, 2> streams{};
  for (int rank = 0; rank < 2; ++rank) {
    aclrtSetDevice(rank);
    aclrtCreateStream(&streams.at(rank));
    sent.emplace_back(counting(rank * kApart, size_t{2} * count));
    received.emplace_back(Words(size_t{2} * count));
  }
  const auto on_both = [&](const auto& call) {
    for (int rank = 0; rank < 2; ++rank)
      EXPECT_EQ(call(sent[rank].data, received[rank].data, ranks[rank].comm, streams.at(rank)), HCCL_SUCCESS);
    for (aclrtStream stream : streams) EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS) << recent_error();
  };

  on_both([&](void* from, void* to, auto... where) { return HcclAllGather(from, to, count, kType, where...); });
  EXPECT_TRUE(received[0].fetched() == joined(counting(0, count), counting(kApart, count)));
  on_both([&](void* from, void* to, auto... where) {
    return HcclAlltoAll(from, count, kType, to, count, kType, where...);
  });
  EXPECT_TRUE(received[1].fetched() == joined(counting(count, count), counting(kApart + count, count)));
  on_both([&](void* from, void* to, auto... where) {
    return HcclReduceScatter(from, to, count, kType, HCCL_REDUCE_MAX, where...);
  });
  EXPECT_TRUE(received[1].fetched() == joined(counting(kApart + count, count), counting(kApart + count, count)));
  on_both([&](void* from, void* /*to*/, auto... where) { return HcclBroadcast(from, count, kType, 1, where...); });
  EXPECT_TRUE(sent[0].fetched() == joined(counting(kApart, count), counting(count, count)));

  for (int rank = 0; rank < 2; ++rank) {
    aclrtDestroyStream(streams.at(rank));
    aclrtResetDevice(rank);
  }
}

}  // namespace
}  // namespace support
