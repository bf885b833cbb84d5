#include "executors.h"

#include <nanobind/stl/string.h>

#include "cann/direct.h"
#include "contexts.h"
#include "gil.h"
#include "ranks.h"

namespace qfuse::python {
namespace {

// On the threads that suit `tensor`, a CPU tensor of the call.
void run_executor(nb::handle address, nb::handle tensor, nb::handle comm) {
  auto* const executor = static_cast<aclOpExecutor*>(PyLong_AsVoidPtr(address.ptr()));
  const auto group = communicator_of(comm);
  const auto context = context_for(tensor, View());
  const WithoutGil others_may_run;
  detail::run_executor(*context, group.get(), executor);
}

}  // namespace

void define_executors(nb::module_& module) {
  define(module, "run_executor", run_executor);
  module.def("group_name", [](int ranks) { return std::string(detail::kDirectGroupPrefix) + std::to_string(ranks); });
}

}  // namespace qfuse::python
