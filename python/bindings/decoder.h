// A converted model's native step, for qfuse.torch.
#pragma once

#include "arguments.h"

namespace qfuse::python {

void define_decoder(nb::module_& module);

}  // namespace qfuse::python
