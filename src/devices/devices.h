// The back ends of this build. Only this layer names them, so that the doors need not.
#pragma once

#include <string>
#include <vector>

#include "backend/engine.h"
#include "core/settings.h"
#include "qfuse/quantized.h"

namespace qfuse::devices {

// It lasts for ever. Asking for it loads nothing, and says nothing of whether it has a device.
const backend::Backend& backend_for(Device::Kind kind);

// The names of the back ends that have a device.
std::vector<std::string> available_backends();

// The name of the CPU's kernels that new engines get.
std::string instruction_set();
// The same for the one that multiplies weights in this scheme.
std::string kernel_for(Scheme weight);

// Makes new engines follow these settings. If one cannot be met, it throws and changes nothing.
void prepare(const Settings& chosen);

}  // namespace qfuse::devices
