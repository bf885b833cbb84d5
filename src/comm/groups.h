// The ways to form a group of ranks. Each reads HCCL_CONNECT_TIMEOUT and HCCL_EXEC_TIMEOUT.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "comm/communicator.h"
#include "comm/shm/segment.h"

namespace qfuse::comm {

// As in Patience.
using WhileWaiting = std::function<void()>;

// All the ranks at once, for threads of this process. Tests shrink the slots to get many chunks from small tensors.
std::vector<std::unique_ptr<Communicator>> local_group(int size, const WhileWaiting& while_waiting = {},
                                                       int64_t slot_bytes = Segment::kSlotBytes);

// Waits for the other threads or processes of this host that give the same root, which may be any text.
std::unique_ptr<Communicator> join_on_host(std::string_view root, Membership member,
                                           const WhileWaiting& while_waiting = {});

// Joins MPI_COMM_WORLD, whose rank and size these must be. It initialises MPI if the program has not.
std::unique_ptr<Communicator> join_mpi_world(Membership member);

// Joins a running MPI's communicator, given as MPI_Comm_c2f gives it.
std::unique_ptr<Communicator> join_mpi(int handle, const WhileWaiting& while_waiting);

// It does not load MPI.
bool mpi_is_available();

}  // namespace qfuse::comm
