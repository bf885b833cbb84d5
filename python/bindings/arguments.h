// Arguments are taken as plain objects and converted here, since nanobind's refusals name none of them.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace qfuse::python {

namespace nb = nanobind;

// Raises ArgumentError.
[[noreturn]] void refuse(const char* name, const std::string& complaint);
// Raises TypeError.
[[noreturn]] void refuse_kind(const char* name, nb::handle given, const char* allowed);

std::string text_of(nb::handle object);
int integer_of(nb::handle given, const char* name);
double real_of(nb::handle given, const char* name);

// Lets None through as any argument.
template <typename Result, typename... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
}

}  // namespace qfuse::python
