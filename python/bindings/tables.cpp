#include "tables.h"

#include <nanobind/stl/string_view.h>

#include "problem/schemes.h"
#include "qfuse/communicator.h"
#include "qfuse/norm.h"

namespace qfuse::python {
namespace {

template <typename Enum>
nb::dict numbers_of(std::initializer_list<std::pair<const char*, Enum>> values) {
  nb::dict numbers;
  for (const auto& [name, value] : values) numbers[name] = static_cast<int>(value);
  return numbers;
}

// The type of the arrays that Python makes for it.
std::string_view stored_name(DataType type) {
  const formats::Facts& facts = *formats::facts_of(type);
  return facts.as_bytes ? "uint8" : facts.name_in_arrays();
}

nb::dict code_types() {
  nb::dict types;
  for (const DataType type : kCodeTypes) {
    const formats::Facts& facts = *formats::facts_of(type);
    types[nb::cast(facts.name)] = nb::make_tuple(static_cast<int>(type), facts.bits, facts.name_in_arrays(),
                                                 stored_name(type), finds_zero_points(type));
  }
  return types;
}

nb::dict granularities() {
  nb::dict all;
  for (const GranularityFacts& facts : kGranularities) {
    all[nb::cast(facts.name)] =
        nb::make_tuple(static_cast<int>(facts.granularity), std::max<int64_t>(facts.format.depth, 1));
  }
  return all;
}

nb::dict schemes() {
  const auto names = [](Scheme scheme) {
    return nb::make_tuple(formats::facts_of(scheme.type)->name, facts_of(scheme.granularity)->name, scheme.ceil_scales);
  };
  nb::dict all;
  for (const auto& [name, scheme] : kSchemes)
    all[nb::cast(name)] = nb::make_tuple(names(scheme), names(scheme.for_activations()));
  return all;
}

nb::dict activations() {
  nb::dict all;
  for (const ActivationFacts& facts : kActivations)
    all[nb::cast(facts.name)] = nb::make_tuple(static_cast<int>(facts.activation), facts.gated);
  return all;
}

std::string_view scales_dtype(uint8_t code_type, uint8_t granularity) {
  return stored_name(
      facts_of(static_cast<Granularity>(granularity))->written_scale_type(static_cast<DataType>(code_type)));
}

// In Python's arithmetic, since a traced tensor's sizes are symbols.
nb::tuple scales_shape(const nb::tuple& shape, uint8_t granularity) {
  const GranularityFacts& facts = *facts_of(static_cast<Granularity>(granularity));
  if (facts.format.whole_tensor()) return nb::make_tuple(1);
  nb::list sizes;
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t length = facts.codes_per_scale(axis, rank);
    const nb::object size = shape[axis];
    if (length > 0) sizes.append((size + nb::int_(length - 1)).floor_div(nb::int_(length)));
  }
  return nb::tuple(sizes);
}

}  // namespace

void define_tables(nb::module_& module) {
  module.attr("CODE_TYPES") = code_types();
  module.attr("GRANULARITIES") = granularities();
  module.attr("SCHEMES") = schemes();
  module.attr("ACTIVATIONS") = activations();
  module.attr("EXCHANGES") =
      numbers_of<Exchange>({{"plain", Exchange::plain}, {"int8", Exchange::int8}, {"fp8", Exchange::fp8}});
  module.attr("NORMS") = numbers_of<Norm>({{"layer", Norm::layer}, {"rms", Norm::rms}});
  module.def("scales_dtype", scales_dtype);
  module.def("scales_shape", scales_shape);
}

}  // namespace qfuse::python
