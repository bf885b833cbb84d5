#include "qfuse/info.h"

#include "comm/groups.h"
#include "devices/devices.h"
#include "problem/schemes.h"

namespace qfuse {

std::string version() { return QFUSE_VERSION; }

std::string instruction_set() { return devices::instruction_set(); }

std::vector<KernelInUse> matmul_kernels() {
  std::vector<KernelInUse> all;
  all.reserve(kSchemes.size());
  for (const auto& [name, scheme] : kSchemes) all.push_back({std::string(name), devices::kernel_for(scheme)});
  return all;
}

std::vector<std::string> transports() {
  if (comm::mpi_is_available()) return {"shm", "mpi"};
  return {"shm"};
}

std::vector<std::string> backends() { return devices::available_backends(); }

}  // namespace qfuse
