// Rounds as point-to-point messages between the library's own buffers. Unlike a pending collective on a caller's
// memory, those can be abandoned after a failure.
#pragma once

#include "comm/mpi/channel.h"

namespace qfuse::comm {

// A collective call on `parent`.
std::unique_ptr<Transport> mpi_transport(MPI_Comm parent, const GroupPatience& patience);

}  // namespace qfuse::comm
