#include "comm/shm/root.h"

#include <sys/stat.h>
#include <unistd.h>

#include "comm/shm/beacon.h"
#include "core/cores.h"
#include "core/error.h"
#include "core/hash.h"

namespace qfuse::comm {
namespace {

constexpr std::string_view kMark = "qfuse-root:host=";

// Abstract socket names belong to a network namespace, so another namespace is as far away as another host.
std::string host_prefix() {
  struct stat network {};
  stat("/proc/self/ns/net", &network);
  return cat(kMark, own_placement().host, ".", network.st_ino, ":");
}

std::string user_prefix() { return cat(host_prefix(), "user=", geteuid(), ":"); }

}  // namespace

std::string new_root() { return cat(user_prefix(), random_word()); }

std::string meeting_place(std::string_view root) {
  if (root.starts_with(kMark)) {
    require(root.starts_with(host_prefix()),
            "the root info was made on another host or in another network namespace, but shared memory joins only the "
            "ranks of one. For many hosts use MPI: start the ranks with mpirun and set QFUSE_TRANSPORT=mpi");
    require(root.starts_with(user_prefix()), "the root info was made by another user, but all ranks must run as one");
  }
  return cat("qfuse/group/", geteuid(), "/", hash_bytes(root));
}

}  // namespace qfuse::comm
