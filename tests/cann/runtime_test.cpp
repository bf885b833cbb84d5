// Devices, contexts, streams, events and memory.
#include <thread>

#include "cann/runtime/devices.h"
#include "support/cann.h"
#include "support/environment.h"

namespace support {
namespace {

TEST(Runtime, StartsAndEndsOnceAndThenAgain) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(aclInit(nullptr), ACL_SUCCESS);
    EXPECT_EQ(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE);
    EXPECT_EQ(aclFinalize(), ACL_SUCCESS);
    EXPECT_EQ(aclFinalize(), ACL_ERROR_REPEAT_FINALIZE);
  }
  EXPECT_TRUE(mentions(aclrtGetSocName(), "Ascend950"));
}

TEST(Runtime, ABadSettingIsNamed) {
  for (const auto& [name, value] : {std::pair{"QFUSE_ISA", "sse"},
                                    {"QFUSE_ISA", "avx2+"},
                                    {"QFUSE_ISA", "+vnni"},
                                    {"QFUSE_ISA", "portable+vnni"},
                                    {"QFUSE_ISA", "portable+none+vnni"},
                                    {"QFUSE_PLACEMENT", "0"},
                                    {"QFUSE_THREADS", "0"},
                                    {"QFUSE_THREADS", "2x"},
                                    {"QFUSE_DEVICES", "65"},
                                    {"QFUSE_SOC", "950"},
                                    {"QFUSE_TRANSPORT", "tcp"}}) {
    const Variable variable(name, value);
    EXPECT_TRUE(failed(aclInit(nullptr), ACL_ERROR_INVALID_PARAM, name));
  }
}

TEST(Runtime, AnErrorMessageBelongsToItsThreadAndIsReadOnce) {
  EXPECT_EQ(aclrtSetDevice(8), ACL_ERROR_RT_INVALID_DEVICEID);
  std::jthread([] { EXPECT_EQ(aclGetRecentErrMsg(), nullptr); }).join();
  EXPECT_TRUE(mentions(recent_error(), "deviceId is 8"));
  EXPECT_EQ(aclGetRecentErrMsg(), nullptr);
}

TEST(Devices, AreCountedAgainstResets) {
  int32_t device = -1;
  aclrtSetDevice(3);
  aclrtSetDevice(3);
  aclrtResetDevice(3);
  EXPECT_EQ(aclrtGetDevice(&device), ACL_SUCCESS);
  EXPECT_EQ(device, 3);
  aclrtResetDevice(3);
  EXPECT_TRUE(failed(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL, "aclrtSetDevice"));
  EXPECT_EQ(aclrtResetDevice(3), ACL_SUCCESS);
}

TEST(Devices, AForcedResetEndsAllTheirUses) {
  int32_t device = -1;
  aclrtSetDevice(3);
  aclrtSetDevice(3);
  EXPECT_EQ(aclrtResetDeviceForce(3), ACL_SUCCESS);
  EXPECT_EQ(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL);
  EXPECT_TRUE(failed(aclrtResetDeviceForce(99), ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is 99"));
}

TEST(Contexts, PassBetweenThreadsAndTakeTheirStreamsWithThem) {
  aclrtContext context = nullptr;
  aclrtStream stream = nullptr;
  ASSERT_EQ(aclrtCreateContext(&context, 1), ACL_SUCCESS);
  std::jthread([&] {
    EXPECT_EQ(aclrtCreateStream(&stream), ACL_ERROR_RT_CONTEXT_NULL);
    EXPECT_EQ(aclrtSetCurrentContext(context), ACL_SUCCESS);
    EXPECT_EQ(aclrtCreateStream(&stream), ACL_SUCCESS);
  }).join();
  EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_SUCCESS);
  EXPECT_EQ(aclrtDestroyContext(context), ACL_SUCCESS);
  EXPECT_EQ(aclrtSetCurrentContext(context), ACL_ERROR_RT_INVALID_HANDLE);
  EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_ERROR_RT_INVALID_HANDLE);
}

class Streams : public testing::Test {
 protected:
  Streams() {
    aclrtMalloc(&block, 64, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemset(block, 64, 0, 64);
    aclrtCreateEvent(&event);
  }
  ~Streams() override {
    aclrtFree(block);
    aclrtDestroyEvent(event);
  }

  [[nodiscard]] int first_byte() const { return *static_cast<const char*>(block); }

  Stream stream;
  void* block = nullptr;
  aclrtEvent event = nullptr;
};

TEST_F(Streams, RunWorkLaterAndInOrder) {
  Gate gate(stream);
  for (int value = 1; value <= 100; ++value) aclrtMemsetAsync(block, 64, value, 64, stream);
  EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 10), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
  aclrtStreamStatus status = ACL_STREAM_STATUS_COMPLETE;
  aclrtStreamQuery(stream, &status);
  EXPECT_EQ(status, ACL_STREAM_STATUS_NOT_READY);
  EXPECT_EQ(first_byte(), 0);
  gate.open();
  EXPECT_EQ(aclrtSynchronizeDevice(), ACL_SUCCESS);
  EXPECT_EQ(first_byte(), 100);
}

TEST_F(Streams, ManyThreadsMayQueueAndWait) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 2000; ++round) {
        aclrtMemsetAsync(block, 64, 1, 64, stream);
        ASSERT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 20000), ACL_SUCCESS);
      }
    });
  }
}

TEST_F(Streams, AFailureIsReportedOnceAndDropsLaterWorkButNotEvents) {
  Gate gate(stream);
  aclrtMemsetAsync(block, 64, 1, 64, stream);
  aclrtRecordEvent(event, stream);
  gate.break_down();
  EXPECT_EQ(aclrtSynchronizeEvent(event), ACL_SUCCESS);
  EXPECT_TRUE(failed(aclrtSynchronizeStream(stream), ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, "rank 1"));
  EXPECT_EQ(first_byte(), 0);
  aclrtMemsetAsync(block, 64, 2, 64, stream);
  EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS);
  EXPECT_EQ(first_byte(), 2);
}

TEST_F(Streams, DestroyingOneByForceDropsItsWork) {
  aclrtStream doomed = nullptr;
  ASSERT_EQ(aclrtCreateStream(&doomed), ACL_SUCCESS);
  Gate gate(doomed);
  aclrtMemsetAsync(block, 64, 1, 64, doomed);
  // The call cancels and then waits, so the test takes the first step itself, while the gate is shut.
  qfuse::cann::find_stream(doomed)->cancel();
  gate.open();
  EXPECT_EQ(aclrtDestroyStreamForce(doomed), ACL_SUCCESS);
  EXPECT_EQ(first_byte(), 0);
  EXPECT_EQ(aclrtDestroyStreamForce(doomed), ACL_ERROR_RT_INVALID_HANDLE);
}

TEST_F(Streams, AnEventOrdersTwoOfThem) {
  EXPECT_EQ(aclrtSynchronizeEvent(event), ACL_SUCCESS);
  const Stream second;
  Gate gate(stream);
  aclrtMemsetAsync(block, 64, 1, 64, stream);
  aclrtRecordEvent(event, stream);
  aclrtStreamWaitEvent(second, event);
  aclrtMemsetAsync(block, 64, 2, 64, second);
  aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  aclrtQueryEventStatus(event, &status);
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
  float milliseconds = -1;
  EXPECT_EQ(aclrtEventElapsedTime(&milliseconds, event, event), ACL_ERROR_RT_PARAM_INVALID);
  gate.open();
  EXPECT_EQ(aclrtSynchronizeStream(second), ACL_SUCCESS);
  EXPECT_EQ(first_byte(), 2);
  EXPECT_EQ(aclrtEventElapsedTime(&milliseconds, event, event), ACL_SUCCESS);
  EXPECT_EQ(milliseconds, 0);
}

TEST_F(Streams, FreedMemoryOutlivesQueuedWork) {
  // So large that the allocator unmaps it.
  constexpr size_t kBytes = 40 << 20;
  void* large = nullptr;
  ASSERT_EQ(aclrtMalloc(&large, kBytes, ACL_MEM_MALLOC_NORMAL_ONLY), ACL_SUCCESS);
  Gate gate(stream);
  aclrtMemsetAsync(large, kBytes, 7, kBytes, stream);
  aclrtMemcpyAsync(block, 64, large, 64, ACL_MEMCPY_DEVICE_TO_DEVICE, stream);
  EXPECT_EQ(aclrtFree(large), ACL_SUCCESS);
  gate.open();
  char byte = 0;
  EXPECT_EQ(aclrtMemcpyAsync(&byte, 1, block, 1, ACL_MEMCPY_DEVICE_TO_HOST, stream), ACL_SUCCESS);
  EXPECT_EQ(byte, 7);
}

TEST_F(Streams, MemoryCallsCheckTheirArguments) {
  std::array<char, 300> host{};
  void* other = nullptr;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0);
  EXPECT_TRUE(failed(aclrtMalloc(&other, 0, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_INVALID_PARAM, "size is 0"));
  EXPECT_TRUE(
      failed(aclrtMalloc(&other, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_MEMORY_ALLOCATION, "size is"));
  EXPECT_TRUE(failed(aclrtFree(host.data()), ACL_ERROR_RT_PARAM_INVALID, "devPtr"));
  EXPECT_TRUE(failed(aclrtMemcpy(block, 8, host.data(), 9, ACL_MEMCPY_DEFAULT), ACL_ERROR_RT_PARAM_INVALID,
                     "destMax is only 8"));
  EXPECT_TRUE(failed(aclrtMemcpy(host.data(), 300, block, 257, ACL_MEMCPY_DEFAULT), ACL_ERROR_RT_PARAM_INVALID,
                     "only 256 bytes"));
  EXPECT_TRUE(failed(aclrtMemset(nullptr, 1, 0, 1), ACL_ERROR_INVALID_PARAM, "devPtr is null"));
  EXPECT_EQ(aclrtMemcpy(nullptr, 0, nullptr, 0, ACL_MEMCPY_DEFAULT), ACL_SUCCESS);
}

TEST_F(Streams, DeviceBlocksArePadded) {
  for (const auto& [size, room] : {std::pair<size_t, size_t>{4, 256}, {128, 256}, {1000, 1056}, {1024, 1056}}) {
    void* padded = nullptr;
    ASSERT_EQ(aclrtMalloc(&padded, size, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
    EXPECT_EQ(aclrtMemset(padded, room, 1, room), ACL_SUCCESS);
    EXPECT_TRUE(failed(aclrtMemset(padded, room + 1, 1, room + 1), ACL_ERROR_RT_PARAM_INVALID, "bytes left"));
    aclrtFree(padded);
  }
}

TEST_F(Streams, HcclCallsCheckTheirArguments) {
  const auto ranks = local_ranks(2);
  HcclComm comm = ranks[1].comm;
  uint32_t rank = 0;
  uint32_t size = 0;
  HcclGetRankId(comm, &rank);
  HcclGetRankSize(comm, &size);
  EXPECT_EQ(std::pair(rank, size), std::pair(1U, 2U));
  constexpr HcclDataType kType = HCCL_DATA_TYPE_FP32;
  EXPECT_TRUE(failed(HcclAllReduce(nullptr, block, 1, kType, HCCL_REDUCE_SUM, comm, stream), HCCL_E_PTR, "sendBuf"));
  EXPECT_TRUE(
      failed(HcclAllReduce(block, block, 65, kType, HCCL_REDUCE_SUM, comm, stream), HCCL_E_PARA, "spans 260 bytes"));
  EXPECT_TRUE(failed(HcclAllGather(block, block, 1, kType, comm, stream), HCCL_E_PARA, "overlaps"));
  EXPECT_TRUE(failed(HcclBroadcast(block, 1, kType, 2, comm, stream), HCCL_E_PARA, "root is 2"));
  EXPECT_TRUE(failed(HcclAlltoAll(block, 1, kType, block, 2, kType, comm, stream), HCCL_E_PARA, "recvCount is 2"));
  std::array<int32_t, 2> devices{1, 1};
  std::array<HcclComm, 2> comms{};
  EXPECT_TRUE(failed(HcclCommInitAll(2, devices.data(), comms.data()), HCCL_E_PARA, "twice"));
  EXPECT_TRUE(failed(HcclCommInitAll(65, devices.data(), comms.data()), HCCL_E_PARA, "ndev is 65"));
  const Variable timeout("HCCL_EXEC_TIMEOUT", "soon");
  EXPECT_TRUE(failed(HcclCommInitAll(1, devices.data(), comms.data()), HCCL_E_PARA, "HCCL_EXEC_TIMEOUT"));
}

}  // namespace
}  // namespace support
