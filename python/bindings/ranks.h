// Communicators as Python holds them: any thread may close one, even while another waits in it.
#pragma once

#include <memory>

#include "arguments.h"
#include "qfuse/communicator.h"

namespace qfuse::python {

// Null for None. A call keeps the pointer while it runs, and drops it with the GIL held.
std::shared_ptr<Communicator> communicator_of(nb::handle comm);

// Adds the class Communicator, and the functions that make one.
void define_ranks(nb::module_& module);

}  // namespace qfuse::python
