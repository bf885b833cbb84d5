#include "comm/groups.h"

#include <dlfcn.h>

#include <cstring>

#include "comm/mpi/entry.h"
#include "comm/shm/rendezvous.h"
#include "comm/shm/shm_transport.h"
#include "core/error.h"
#include "core/optional_library.h"

namespace qfuse::comm {
namespace {

void check(Membership member) {
  require(member.size >= 1 && member.size <= kMaxRanks, "the rank count is ", member.size, ", but must be from 1 to ",
          kMaxRanks);
  require(member.rank >= 0 && member.rank < member.size, "rank is ", member.rank, ", but must be from 0 to ",
          member.size - 1);
}

GroupPatience read_patience(const WhileWaiting& while_waiting) {
  const Timeouts timeouts = read_timeouts();
  return {.joining{timeouts.connect, while_waiting}, .calls{timeouts.exec, while_waiting}};
}

// A first round tells each rank whom it shares cores with.
std::unique_ptr<Communicator> introduce(std::unique_ptr<Transport> transport) {
  const Placement own = own_placement();
  std::memcpy(transport->acquire(), &own, sizeof own);
  transport->post([](int /*rank*/) { return Range{0, sizeof(Placement)}; });
  std::vector<Placement> all(transport->size());
  const Inbox& inbox = transport->receive();
  for (size_t rank = 0; rank < all.size(); ++rank) std::memcpy(&all[rank], inbox[rank], sizeof own);
  transport->release();
  transport->flush();
  return std::make_unique<Communicator>(std::move(transport), neighbours_of(own, all));
}

const MpiEntry& load_mpi() {
  // Open MPI's plug-ins look for its symbols.
  const void* const entry = find_entry("mpi", Symbols::shared);
  if (entry == nullptr) {
    fail(ErrorCode::unavailable, "the MPI transport is not available (", dlerror(),
         "). Install an MPI, on Debian or Ubuntu with `apt install libopenmpi-dev openmpi-bin`, then build and install "
         "qfuse again");
  }
  return *static_cast<const MpiEntry*>(entry);
}

}  // namespace

std::vector<std::unique_ptr<Communicator>> local_group(int size, const WhileWaiting& while_waiting,
                                                       int64_t slot_bytes) {
  check({.size = size});
  const GroupPatience patience = read_patience(while_waiting);
  const auto segment = std::make_shared<Segment>(size, slot_bytes);
  std::vector<std::unique_ptr<Communicator>> group(size);
  for (int rank = 0; rank < size; ++rank) {
    group[rank] = std::make_unique<Communicator>(shm_transport(segment, rank, patience.calls), Neighbours{size, size});
  }
  return group;
}

std::unique_ptr<Communicator> join_on_host(std::string_view root, Membership member,
                                           const WhileWaiting& while_waiting) {
  check(member);
  const GroupPatience patience = read_patience(while_waiting);
  Beacon beacon;
  auto segment = meet(root, member, beacon.id(), patience.joining);
  return introduce(shm_transport(std::move(segment), member.rank, patience.calls, std::move(beacon)));
}

std::unique_ptr<Communicator> join_mpi_world(Membership member) {
  check(member);
  return introduce(load_mpi().join_world(member, read_patience({})));
}

std::unique_ptr<Communicator> join_mpi(int handle, const WhileWaiting& while_waiting) {
  return introduce(load_mpi().join(handle, read_patience(while_waiting)));
}

bool mpi_is_available() { return would_load("mpi"); }

}  // namespace qfuse::comm
