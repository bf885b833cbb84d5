#include "comm/mpi/entry.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "comm/mpi/mpi_transport.h"

namespace qfuse::comm {
namespace {

pid_t initialising_process = 0;

// MPI_Finalize waits for all ranks, so after a failure it could hang. Without it the launcher ends the job.
void finalize_at_exit(int status, void* /*unused*/) {
  if (status == 0 && getpid() == initialising_process && !mpi_is_finalized() && !Channel::any_failed()) MPI_Finalize();
}

void start_mpi() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (mpi_is_finalized()) fail(ErrorCode::unavailable, "MPI has been finalised, and cannot be started again");
  int initialized = 0;
  int level = 0;
  MPI_Initialized(&initialized);
  if (initialized == 0) {
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    initialising_process = getpid();
    on_exit(finalize_at_exit, nullptr);
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE) {
    fail(ErrorCode::unavailable, "MPI's thread level is ", level, ", but streams need MPI_THREAD_MULTIPLE (",
         int{MPI_THREAD_MULTIPLE}, "). Ask MPI_Init_thread for it, or leave starting MPI to qfuse");
  }
}

std::unique_ptr<Transport> join_world(Membership member, const GroupPatience& patience) {
  start_mpi();
  const Membership world = membership_in(MPI_COMM_WORLD);
  require(member.rank == world.rank && member.size == world.size, "this is rank ", member.rank, " of ", member.size,
          ", but with QFUSE_TRANSPORT=mpi it must be MPI_COMM_WORLD's, rank ", world.rank, " of ", world.size,
          "; start the ranks with mpirun");
  return mpi_transport(MPI_COMM_WORLD, patience);
}

std::unique_ptr<Transport> join(int handle, const GroupPatience& patience) {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized == 0 || mpi_is_finalized()) {
    fail(ErrorCode::unavailable,
         "MPI is not running. Call MPI_Init first, from the same MPI that qfuse was built with");
  }
  MPI_Comm comm = MPI_Comm_f2c(handle);
  require(comm != MPI_COMM_NULL && comm != MPI_Comm{}, "handle is ", handle,
          ", but must be MPI_Comm_c2f of a live communicator");
  int is_inter = 0;
  check(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
  require(is_inter == 0, "handle names an inter-communicator, but must name an ordinary one");
  const int size = membership_in(comm).size;
  require(size <= kMaxRanks, "the MPI communicator has ", size, " ranks, but may have at most ", kMaxRanks);
  return mpi_transport(comm, patience);
}

}  // namespace
}  // namespace qfuse::comm

extern "C" [[gnu::visibility("default")]] const qfuse::comm::MpiEntry qfuse_mpi_entry{qfuse::comm::join_world,
                                                                                      qfuse::comm::join};
