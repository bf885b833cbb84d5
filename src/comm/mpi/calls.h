// Small wrappers around MPI's own calls.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <thread>

#include "comm/patience.h"
#include "comm/transport.h"
#include "core/error.h"

namespace qfuse::comm {

inline void check(int status, std::string_view function) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(ErrorCode::system, function, " failed: ", text.data());
}

inline bool mpi_is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

inline Membership membership_in(MPI_Comm comm) {
  Membership member;
  check(MPI_Comm_rank(comm, &member.rank), "MPI_Comm_rank");
  check(MPI_Comm_size(comm, &member.size), "MPI_Comm_size");
  return member;
}

inline bool is_complete(MPI_Request& request) {
  if (request == MPI_REQUEST_NULL) return true;
  int done = 0;
  check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

// MPI's own waits spin and have no deadline. This one sleeps for a small share of the time that it has waited, since
// MPI moves data only while it is called. False if the time ran out.
inline bool wait_polling(FunctionRef<bool()> done, const Patience& patience) {
  using namespace std::chrono_literals;
  const Clock::time_point start = Clock::now();
  Patience::Wait wait(patience);
  while (!done()) {
    wait.pulse();
    if (wait.is_over()) return false;
    const Clock::duration waited = Clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, 5ms));
    }
  }
  return true;
}

}  // namespace qfuse::comm
