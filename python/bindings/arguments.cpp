#include "arguments.h"

#include "qfuse/error.h"

namespace qfuse::python {
namespace {

template <typename Number>
Number number_of(nb::handle given, const char* name, const char* allowed) {
  Number number{};
  if (nb::try_cast(given, number)) return number;
  if (nb::isinstance(given, nb::module_::import_("numbers").attr("Integral")))
    refuse(name, " is " + text_of(given) + ", but must be far closer to 0");
  refuse_kind(name, given, allowed);
}

}  // namespace

void refuse(const char* name, const std::string& complaint) {
  throw Error(ErrorCode::invalid_argument, name + complaint);
}

void refuse_kind(const char* name, nb::handle given, const char* allowed) {
  throw nb::type_error((name + (" is a " + text_of(nb::inst_name(given))) + ", but must be " + allowed).c_str());
}

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

int integer_of(nb::handle given, const char* name) { return number_of<int>(given, name, "an integer"); }

double real_of(nb::handle given, const char* name) { return number_of<double>(given, name, "a real number"); }

}  // namespace qfuse::python
