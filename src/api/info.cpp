#include "qfuse/info.h"

#include "comm/groups.h"
#include "cpu/kernel_table.h"

namespace qfuse {

std::string version() { return QFUSE_VERSION; }

std::string instruction_set() { return cpu::kernels_in_force().name; }

std::vector<std::string> transports() {
  if (comm::mpi_is_available()) return {"shm", "mpi"};
  return {"shm"};
}

std::vector<std::string> backends() { return {"cpu"}; }

}  // namespace qfuse
