// How a group forms on one host.
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "comm/shm/messages.h"
#include "comm/shm/root.h"
#include "comm/shm/segment.h"
#include "comm/shm/socket.h"
#include "support/cann.h"
#include "support/environment.h"
#include "support/launch.h"
#include "support/process.h"

namespace support {
namespace {

HcclResult try_to_join(const Member& member, int rank, int size) {
  const HcclRootInfo info = member.root_info();
  HcclComm comm = nullptr;
  const HcclResult result = HcclCommInitRootInfo(size, &info, rank, &comm);
  if (result == HCCL_SUCCESS) HcclCommDestroy(comm);
  return result;
}

bool has_line_with(const char* file, std::string_view part) {
  std::ifstream lines(file);
  for (std::string line; getline(lines, line);) {
    if (line.find(part) != std::string::npos) return true;
  }
  return false;
}

// Joins as rank 1 of 2, where the host is this test, whose reply has this length.
void join_and_hear(qfuse::comm::Reply reply, size_t length, const qfuse::comm::Descriptor* file = nullptr) {
  const std::string root = qfuse::Communicator::new_root();
  const qfuse::comm::Socket listener(qfuse::comm::SocketKind::connected);
  ASSERT_TRUE(listener.bind(qfuse::comm::meeting_place(root)));
  listener.listen();
  qfuse::comm::Socket guest;
  const auto answer = [&] {
    if (guest) throw std::logic_error("the guest is still waiting");
    guest = listener.accept();
    guest.send(qfuse::comm::bytes_in(reply).first(length), file);
  };
  qfuse::Communicator::join(root, 1, 2, {.while_waiting = answer});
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
    const int64_t descriptors = open_descriptors();
    for (int round = 0; round < 20; ++round) {
      auto comm = member.join();
      for (const auto& entry : std::filesystem::directory_iterator("/dev/shm"))
        EXPECT_FALSE(mentions(entry.path().string(), "qfuse"));
      qfuse::Context context;
      int32_t value = 1;
      all_reduce(context, comm, {&value, DataType::int32, {1}}, {&value, DataType::int32, {1}});
      EXPECT_EQ(value, 2);
    }
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_FALSE(has_line_with("/proc/self/maps", "memfd:"));
  });
}

TEST(Meeting, AKilledGroupLeavesNothingAndItsRootServesAgain) {
  const std::string root = qfuse::Communicator::new_root();
  for (int round = 0; round < 20; ++round) {
    std::array<pid_t, 2> children{};
    for (int rank = 0; rank < 2; ++rank) {
      children.at(rank) = fork();
      if (children.at(rank) != 0) continue;
      const auto comm = qfuse::Communicator::join(root, rank, 2);
      raise(SIGKILL);
    }
    for (const pid_t child : children) {
      int status = 0;
      waitpid(child, &status, 0);
      ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "round " << round;
    }
    EXPECT_FALSE(has_line_with("/proc/net/unix", qfuse::comm::meeting_place(root)));
  }
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm"))
    EXPECT_FALSE(mentions(entry.path().string(), "qfuse"));
}

TEST(Meeting, AReplyThatNoHostWouldSendIsRefused) {
  using qfuse::ErrorCode;
  using qfuse::comm::Reply;
  const auto expect_refused = [](const Reply& reply, size_t length) {
    EXPECT_TRUE(throws(ErrorCode::system, "not a rank of this version", [&] { join_and_hear(reply, length); }));
  };
  const Reply unknown{0, static_cast<Reply::Kind>(3), {}};
  expect_refused(unknown, unknown.length());
  expect_refused({0, Reply::Kind::failure, {ErrorCode::timeout, {'x'}}}, sizeof(Reply) - 1);
  expect_refused({0, Reply::Kind::failure, {static_cast<ErrorCode>(99), {'x'}}}, sizeof(Reply));
  expect_refused({0, Reply::Kind::failure, {ErrorCode::timeout, {}}}, sizeof(Reply));
}

TEST(Meeting, ASecondDescriptorInAMessageIsNotKept) {
  const std::string place = qfuse::comm::meeting_place(qfuse::Communicator::new_root());
  const qfuse::comm::Socket receiver(qfuse::comm::SocketKind::datagram), sender(qfuse::comm::SocketKind::datagram);
  ASSERT_TRUE(receiver.bind(place) && sender.connect(place));
  std::byte byte{};
  iovec payload{&byte, 1};
  const std::array numbers{STDERR_FILENO, STDERR_FILENO};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof numbers)> rights{};
  auto* const header = new (rights.data()) cmsghdr{CMSG_LEN(sizeof numbers), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &numbers, sizeof numbers);
  const msghdr message{nullptr, 0, &payload, 1, &rights, sizeof rights, 0};
  ASSERT_EQ(sendmsg(sender.number(), &message, 0), 1);
  const int64_t before = open_descriptors();
  qfuse::comm::Descriptor first;
  EXPECT_EQ(receiver.receive({&byte, 1}, &first), 1);
  EXPECT_EQ(open_descriptors(), before + 1);
}

TEST(Meeting, ADescriptorInAnEmptyMessageIsNotKept) {
  const std::string place = qfuse::comm::meeting_place(qfuse::Communicator::new_root());
  const qfuse::comm::Socket receiver(qfuse::comm::SocketKind::datagram), sender(qfuse::comm::SocketKind::datagram);
  ASSERT_TRUE(receiver.bind(place) && sender.connect(place));
  const auto file = qfuse::comm::Segment::make_file(1);
  sender.send({}, &file);
  const int64_t before = open_descriptors();
  {
    qfuse::comm::Descriptor received;
    EXPECT_EQ(receiver.receive({}, &received), 0);
  }
  EXPECT_EQ(open_descriptors(), before);
}

// Touching a mapping beyond the end of its file would be fatal.
TEST(Meeting, SharedMemoryOfAnotherSizeIsRefused) {
  const qfuse::comm::Reply welcome{0, qfuse::comm::Reply::Kind::welcome, {}};
  const auto file = qfuse::comm::Segment::make_file(1);
  EXPECT_TRUE(
      throws(qfuse::ErrorCode::system, "but 2 ranks need", [&] { join_and_hear(welcome, welcome.length(), &file); }));
}

}  // namespace
}  // namespace support
