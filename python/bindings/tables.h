// The library's tables of types, granularities and schemes, and its enums, so that the Python package repeats none.
#pragma once

#include "arguments.h"

namespace qfuse::python {

void define_tables(nb::module_& module);

}  // namespace qfuse::python
