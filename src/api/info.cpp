#include "qfuse/info.h"

#include "core/settings.h"
#include "cpu/kernel_table.h"

namespace qfuse {

const char* version() noexcept { return QFUSE_VERSION; }

const char* instruction_set() { return cpu::kernels_for(settings().isa).name.c_str(); }

}  // namespace qfuse
