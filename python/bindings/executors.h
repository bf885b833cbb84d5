// Runs the executors that qfuse.torch.npu gets from the C API's first phases.
#pragma once

#include "arguments.h"

namespace qfuse::python {

// Adds run_executor and group_name.
void define_executors(nb::module_& module);

}  // namespace qfuse::python
