// Views of NumPy arrays and PyTorch tensors. They are read anew for each call, since either can be resized in place.
#pragma once

#include <optional>

#include "arguments.h"
#include "qfuse/quantized.h"

namespace qfuse::python {

void check_rank(int64_t rank, const char* name);

// `key` is an object that is the same for all arrays of one type.
DataType type_of(nb::handle key, nb::handle dtype, const char* name);

void import_numpy();

bool is_numpy_array(nb::handle object);

// numpy.empty, without its parsing of arguments, which is much of a small call.
nb::object empty_numpy(const nb::tuple& shape, nb::handle dtype);

// For an array that is only written, whose mask therefore does not matter.
View view_to_write(nb::handle array, const char* name);
View view_of(nb::handle array, const char* name);
std::optional<View> view_or_none(nb::handle array, const char* name);

// From the tuple that _native.pyi calls Parts. Bytes stand for the types that a library lacks.
Quantized quantized_of(nb::handle parts, const char* codes_name, const char* scales_name);

}  // namespace qfuse::python
