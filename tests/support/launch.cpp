#include "support/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>

#include "api/call.h"
#include "comm/groups.h"
#include "support/cann.h"
#include "support/environment.h"

namespace support {
namespace {

#ifdef QFUSE_MPIEXEC
constexpr std::string_view kMpiexec = QFUSE_MPIEXEC;
#else
constexpr std::string_view kMpiexec;
#endif

// "launch rank root". Under mpirun the rank comes from there instead.
constexpr const char* kRoleVariable = "QFUSE_TEST_ROLE";

// A rank that never came to its launch has tested nothing, and must not pass.
bool role_played = false;
[[gnu::destructor]] void fail_unless_role_played() {
  if (std::getenv(kRoleVariable) != nullptr && !role_played) _exit(1);
}

void in_threads(int size, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&body, rank] {
      try {
        body(rank);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << " threw: " << error.what();
      }
    });
  }
}

std::string current_test() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return std::string(test.test_suite_name()) + "." + test.name();
}

// Counts the launches of the current test.
int next_launch() {
  static std::map<std::string, int> launches;
  return launches[current_test()]++;
}

pid_t start(std::vector<std::string> command, int launch, int rank, const std::string& root) {
  const Variable role(kRoleVariable, (std::to_string(launch) + " " + std::to_string(rank) + " " + root).c_str());
  command.insert(command.end(), {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
                                 "--gtest_filter=" + current_test()});
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execv(words[0], words.data());
  _exit(127);
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

void play_role(const char* role, int launch, Member member, const std::function<void(const Member&)>& body) {
  int own_launch = 0;
  std::istringstream(role) >> own_launch >> member.rank >> member.root;
  if (own_launch != launch) return;
  const bool mpi = member.launch == Launch::mpi;
  if (mpi) member.rank = std::stoi(std::getenv("OMPI_COMM_WORLD_RANK"));
  const Setting transport("QFUSE_TRANSPORT", mpi ? "mpi" : "shm");
  body(member);
  role_played = true;
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

void on_threads(int size, Slots slots, const std::function<void(qfuse::Communicator&)>& body) {
  auto group =
      slots == Slots::small ? qfuse::comm::local_group(size, {}, size * int64_t{1024}) : qfuse::comm::local_group(size);
  in_threads(size, [&](int rank) {
    auto comm = qfuse::detail::Access::communicator(std::move(group[rank]));
    body(comm);
  });
}

qfuse::Communicator Member::join() const {
  if (launch != Launch::mpi) return qfuse::Communicator::join(root, rank, size);
  return qfuse::detail::Access::communicator(qfuse::comm::join_mpi_world({rank, size}));
}

HcclRootInfo Member::root_info() const {
  HcclRootInfo info{};
  // Only the text counts, so the rest differs between ranks.
  std::ranges::fill(info.internal, static_cast<char>(rank + 1));
  info.internal[root.copy(info.internal, root.size())] = '\0';
  return info;
}

HcclComm Member::join_cann() const {
  const HcclRootInfo info = root_info();
  HcclComm comm = nullptr;
  EXPECT_EQ(HcclCommInitRootInfo(size, &info, rank, &comm), HCCL_SUCCESS) << recent_error();
  return comm;
}

void on_ranks(Launch launch, int size, const std::function<void(const Member&)>& body, int victim) {
  const int number = next_launch();
  if (const char* role = std::getenv(kRoleVariable)) return play_role(role, number, {0, size, launch, ""}, body);
  HcclRootInfo info{};
  ASSERT_EQ(HcclGetRootInfo(&info), HCCL_SUCCESS);
  const std::string root = info.internal;
  if (launch == Launch::threads) return in_threads(size, [&](int rank) { body({rank, size, launch, root}); });
  if (launch == Launch::mpi) {
    // After a failure the library leaves MPI unfinalised, which Open MPI would report as a failure of its own.
    EXPECT_EQ(status_of(start({std::string(kMpiexec), "--allow-run-as-root", "--oversubscribe", "--mca", "btl",
                               "self,vader", "--mca", "oob_tcp_if_include", "lo", "--mca",
                               "orte_allowed_exit_without_sync", "1", "-n", std::to_string(size)},
                              number, 0, root)),
              0);
    return;
  }
  std::vector<pid_t> children(size);
  for (int rank = 0; rank < size; ++rank) children[rank] = start({}, number, rank, root);
  for (int rank = 0; rank < size; ++rank)
    EXPECT_TRUE(rank == victim || status_of(children[rank]) == 0) << "rank " << rank;
  if (victim < 0) return;
  kill(children[victim], SIGKILL);
  status_of(children[victim]);
}

std::vector<Launch> launches() {
  if (kMpiexec.empty()) return {Launch::threads, Launch::processes};
  return {Launch::threads, Launch::processes, Launch::mpi};
}

std::string launch_name(const testing::TestParamInfo<Launch>& info) {
  return std::array{"threads", "processes", "mpi"}.at(static_cast<size_t>(info.param));
}

}  // namespace support
