// Each Python thread has contexts of its own, chosen by the arrays of a call.
#pragma once

#include <memory>

#include "arrays.h"

namespace qfuse::python {

// `view` is the view of `array`. The pointer is shared, since a signal handler may make a call within a call.
std::shared_ptr<Context> context_for(nb::handle array, const View& view);

// For all threads; 0 restores the default.
void set_threads(nb::handle given);
// The default for calls from this thread, which has been given cores of its own.
void set_own_threads(int count);
int threads();

}  // namespace qfuse::python
