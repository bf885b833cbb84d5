#include <fstream>
#include <sstream>
#include <stdexcept>

#include "support/gpu/host_work.h"

namespace support {
namespace {

// nvcc leaves each architecture's PTX in the object, as text.
std::string_view module_for(int capability) {
  static const std::string kObject = (std::ostringstream() << std::ifstream(QFUSE_CUDA_KERNELS).rdbuf()).str();
  const size_t start = kObject.find(capability >= 90 ? ".target sm_90" : ".target sm_80");
  if (start == std::string::npos) throw std::logic_error("there is no PTX in " QFUSE_CUDA_KERNELS);
  return kObject.c_str() + start;
}

const ptx::Program& program_for(const std::type_info& kind, int capability) {
  static std::map<std::pair<std::string, int>, ptx::Program> programs;
  ptx::Program& program = programs[{kind.name(), capability}];
  if (program.code.empty()) {
    // As in the kernel's first parameter.
    program = ptx::parse(module_for(capability), "(" + ptx::demangled(kind.name()) + ", long)");
  }
  return program;
}

}  // namespace

ptx::Counts run_on_host(const qfuse::cuda::Job& job, int capability, std::optional<int> removed_barrier) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) {
        const struct alignas(16) {
          Kind job;
          int64_t first_block;
        } arguments{kind, 0};
        const std::span bytes(reinterpret_cast<const std::byte*>(&arguments), sizeof(Kind) + sizeof(int64_t));
        if (kind.blocks() == 0) return ptx::Counts{};
        return ptx::run(program_for(typeid(Kind), capability),
                        {kind.blocks(), threads_of(kind), shared_bytes_of(kind), bytes, removed_barrier});
      },
      job);
}

}  // namespace support
