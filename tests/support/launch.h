// Runs one function on several ranks: as threads, as processes, or under mpirun.
//
// A rank that is a process is this program again, running only the current test. When it comes to the same launch, it
// runs the function and exits. So a test should do little before a launch.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "hccl/hccl.h"
#include "qfuse/communicator.h"

namespace support {

enum class Slots {
  usual,
  small,  // exchange buffers so small that a few rows make many chunks
};

void on_threads(int size, Slots slots, const std::function<void(qfuse::Communicator&)>& body);

enum class Launch { threads, processes, mpi };

struct Member {
  // Each joins the group through one door, and waits for the others.
  [[nodiscard]] qfuse::Communicator join() const;
  [[nodiscard]] HcclComm join_cann() const;
  [[nodiscard]] HcclRootInfo root_info() const;

  int rank;
  int size;
  Launch launch;
  std::string root;
};

// A `victim` is a process that is expected not to end well. It is killed once the others are done.
void on_ranks(Launch launch, int size, const std::function<void(const Member&)>& body, int victim = -1);

// Without MPI where it was not built.
std::vector<Launch> launches();
std::string launch_name(const testing::TestParamInfo<Launch>& info);

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define SUITE_ON_EACH_LAUNCH(Suite)                      \
  using Suite = testing::TestWithParam<support::Launch>; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(support::launches()), support::launch_name)
// NOLINTEND(bugprone-macro-parentheses)
