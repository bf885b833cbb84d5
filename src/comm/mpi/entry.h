// All that the MPI library offers. It is loaded on demand, so that the rest runs where MPI is absent.
#pragma once

#include <memory>

#include "comm/patience.h"
#include "comm/transport.h"

namespace qfuse::comm {

// The library exports one of these as qfuse_mpi_entry.
struct MpiEntry {
  std::unique_ptr<Transport> (*join_world)(Membership member, const GroupPatience& patience);
  // The handle is a communicator as Fortran has it.
  std::unique_ptr<Transport> (*join)(int handle, const GroupPatience& patience);
};

}  // namespace qfuse::comm
