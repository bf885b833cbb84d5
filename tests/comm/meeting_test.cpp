// How a group forms on one host.
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "comm/shm/root.h"
#include "comm/shm/socket.h"
#include "support/cann.h"
#include "support/environment.h"
#include "support/launch.h"

namespace support {
namespace {

HcclResult try_to_join(const Member& member, int rank, int size) {
  const HcclRootInfo info = member.root_info();
  HcclComm comm = nullptr;
  const HcclResult result = HcclCommInitRootInfo(size, &info, rank, &comm);
  if (result == HCCL_SUCCESS) HcclCommDestroy(comm);
  return result;
}

int64_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

TEST(Meeting, AnAbsentRankIsListed) {
  const Variable timeout("HCCL_CONNECT_TIMEOUT", "2");
  on_ranks(Launch::processes, 2, [](const Member& member) {
    EXPECT_TRUE(failed(try_to_join(member, 2 * member.rank, 4), HCCL_E_TIMEOUT, "rank 1 and rank 3 did not join"));
  });
}

TEST(Meeting, TwoClaimsToOneRankAreRefused) {
  on_ranks(Launch::processes, 2,
           [](const Member& member) { EXPECT_TRUE(failed(try_to_join(member, 1, 2), HCCL_E_PARA, "claim rank 1")); });
}

TEST(Meeting, DifferentSizesAreRefused) {
  on_ranks(Launch::processes, 2, [](const Member& member) {
    EXPECT_TRUE(failed(try_to_join(member, member.rank, member.rank + 2), HCCL_E_PARA, "rank count"));
  });
}

TEST(Meeting, ARootMayBeAnyText) {
  on_ranks(Launch::threads, 2, [](Member member) {
    member.root = "made up by " + std::to_string(getpid());
    EXPECT_EQ(try_to_join(member, member.rank, 2), HCCL_SUCCESS);
  });
}

TEST(Meeting, ARootFromAnotherHostPointsToMpi) {
  std::string root = qfuse::Communicator::new_root();
  root.insert(root.find('=') + 1, "9");
  EXPECT_TRUE(refuses("mpirun", [&] { qfuse::Communicator::join(root, 0, 2); }));
}

TEST(Meeting, AnotherUserIsRefused) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  on_ranks(Launch::processes, 2, [](const Member& member) {
    constexpr uid_t kNobody = 65534;
    const Variable timeout("HCCL_CONNECT_TIMEOUT", "3");
    if (member.rank == 0) {
      EXPECT_TRUE(failed(try_to_join(member, 0, 2), HCCL_E_TIMEOUT, "rank 1 did not join"));
      return;
    }
    const std::string place = qfuse::comm::meeting_place(member.root);
    ASSERT_EQ(seteuid(kNobody), 0);
    EXPECT_TRUE(failed(try_to_join(member, 1, 2), HCCL_E_PARA, "another user"));
    // Knowing the socket's name is no help: the host hangs up long before it would have reported the absence.
    const qfuse::comm::Socket socket(qfuse::comm::SocketKind::connected);
    while (!socket.connect(place)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    char byte = 0;
    ssize_t length = 0;
    while ((length = ::read(socket.number(), &byte, 1)) < 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_EQ(length, 0);
    ASSERT_EQ(seteuid(0), 0);
  });
}

TEST(Meeting, NeedsNoDevShmAndLeavesNothing) {
  on_ranks(Launch::processes, 2, [](const Member& member) {
    // Where a private mount is not allowed, the count of files below still shows that none is made.
    if (unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0) {
      EXPECT_EQ(mount("none", "/dev/shm", "tmpfs", MS_RDONLY, "size=4k"), 0);
    }
    const int64_t descriptors = entries_in("/proc/self/fd");
    for (int round = 0; round < 20; ++round) {
      auto comm = member.join();
      for (const auto& entry : std::filesystem::directory_iterator("/dev/shm"))
        EXPECT_FALSE(mentions(entry.path().string(), "qfuse"));
      qfuse::Context context;
      int32_t value = 1;
      all_reduce(context, comm, {&value, DataType::int32, {1}}, {&value, DataType::int32, {1}});
      EXPECT_EQ(value, 2);
    }
    EXPECT_EQ(entries_in("/proc/self/fd"), descriptors);
    std::ifstream maps("/proc/self/maps");
    for (std::string line; getline(maps, line);) EXPECT_FALSE(mentions(line, "memfd:"));
  });
}

}  // namespace
}  // namespace support
