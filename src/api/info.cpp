#include "qfuse/info.h"

#include "comm/groups.h"
#include "cpu/kernel_table.h"
#include "cuda/gpus.h"

namespace qfuse {

std::string version() { return QFUSE_VERSION; }

std::string instruction_set() { return cpu::kernels_in_force().name; }

std::vector<std::string> transports() {
  if (comm::mpi_is_available()) return {"shm", "mpi"};
  return {"shm"};
}

std::vector<std::string> backends() {
  if (cuda::is_available()) return {"cpu", "cuda"};
  return {"cpu"};
}

}  // namespace qfuse
