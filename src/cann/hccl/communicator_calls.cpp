// The C calls that make, describe and destroy communicators.
#include <bitset>
#include <cstring>

#include "cann/handles.h"
#include "cann/hccl/rank.h"
#include "cann/runtime/devices.h"
#include "comm/groups.h"
#include "comm/shm/root.h"
#include "hccl/hccl.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

int checked_rank_count(uint32_t count, std::string_view name) {
  require(count >= 1 && count <= kMaxRanks, name, " is ", count, ", but must be from 1 to ", kMaxRanks);
  return static_cast<int>(count);
}

HcclComm handle_for(std::unique_ptr<comm::Communicator> communicator) {
  return Registry<Rank>::get().add(std::make_shared<Rank>(std::move(communicator)));
}

}  // namespace

HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms) {
  return hccl_call(__func__, [&] {
    not_null(devices, "devices");
    not_null(comms, "comms");
    const int size = checked_rank_count(ndev, "ndev");
    std::bitset<kMaxRanks> taken;
    for (int rank = 0; rank < size; ++rank) {
      check_device(devices[rank], cat("devices[", rank, "]"));
      require(!taken[devices[rank]], "devices holds ", devices[rank], " twice, but each rank needs its own");
      taken.set(devices[rank]);
    }
    std::array<HcclComm, kMaxRanks> handles{};
    try {
      auto group = comm::local_group(size);
      for (int rank = 0; rank < size; ++rank) handles.at(rank) = handle_for(std::move(group[rank]));
    } catch (...) {
      for (HcclComm handle : handles) Registry<Rank>::get().remove(handle);
      throw;
    }
    std::copy_n(handles.begin(), size, comms);
  });
}

HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo) {
  return hccl_call(__func__, [&] {
    not_null(rootInfo, "rootInfo");
    std::strncpy(rootInfo->internal, comm::new_root().c_str(), sizeof rootInfo->internal - 1);
    rootInfo->internal[sizeof rootInfo->internal - 1] = '\0';
  });
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank, HcclComm* comm) {
  return hccl_call(__func__, [&] {
    not_null(rootInfo, "rootInfo");
    not_null(comm, "comm");
    const int size = checked_rank_count(nRanks, "nRanks");
    require(rank < nRanks, "rank is ", rank, ", but must be from 0 to ", nRanks - 1);
    const comm::Membership member{static_cast<int>(rank), size};
    const std::string_view root(rootInfo->internal, strnlen(rootInfo->internal, sizeof rootInfo->internal));
    const bool over_mpi = settings().transport == TransportKind::mpi;
    *comm = handle_for(over_mpi ? comm::join_mpi_world(member) : comm::join_on_host(root, member));
  });
}

HcclResult HcclCommDestroy(HcclComm comm) {
  return hccl_call(__func__, [&] {
    find_rank(comm);
    Registry<Rank>::get().remove(comm);
  });
}

HcclResult HcclGetCommName(HcclComm comm, char* commName) {
  return hccl_call(__func__, [&] {
    not_null(commName, "commName");
    find_rank(comm);
    const std::string name = group_name(comm);
    std::memcpy(commName, name.c_str(), name.size() + 1);
  });
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize) {
  return hccl_call(__func__, [&] {
    not_null(rankSize, "rankSize");
    *rankSize = find_rank(comm)->communicator().size();
  });
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank) {
  return hccl_call(__func__, [&] {
    not_null(rank, "rank");
    *rank = find_rank(comm)->communicator().rank();
  });
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError) {
  return hccl_call(__func__, [&] {
    not_null(asyncError, "asyncError");
    const auto failure = find_rank(comm)->communicator().failure();
    *asyncError = failure ? statuses_of(*failure).hccl : HCCL_SUCCESS;
  });
}

const char* HcclGetErrorString(HcclResult code) {
  switch (code) {
    case HCCL_SUCCESS: return "no error";
    case HCCL_E_PARA: return "an argument is wrong, or the ranks disagree";
    case HCCL_E_PTR: return "an argument is null";
    case HCCL_E_MEMORY: return "out of memory";
    case HCCL_E_INTERNAL: return "an internal error";
    case HCCL_E_NOT_SUPPORT: return "not supported by this machine or this build";
    case HCCL_E_NOT_FOUND: return "a resource was not found";
    case HCCL_E_UNAVAIL: return "a resource is not available";
    case HCCL_E_SYSCALL: return "a system call failed";
    case HCCL_E_TIMEOUT: return "another rank did not arrive in time";
    case HCCL_E_REMOTE: return "another rank died, left or gave up";
  }
  return "an unknown error";
}
