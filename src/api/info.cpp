#include "qfuse/info.h"

#include "comm/groups.h"
#include "devices/devices.h"

namespace qfuse {

std::string version() { return QFUSE_VERSION; }

std::string instruction_set() { return devices::instruction_set(); }

std::vector<std::string> transports() {
  if (comm::mpi_is_available()) return {"shm", "mpi"};
  return {"shm"};
}

std::vector<std::string> backends() { return devices::available_backends(); }

}  // namespace qfuse
