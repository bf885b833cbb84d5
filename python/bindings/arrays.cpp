#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <unordered_map>

#include "core/data_type.h"
#include "gil.h"
#include "tensors.h"

namespace qfuse::python {

DataType type_of(nb::handle key, nb::handle dtype, const char* name) {
  static std::unordered_map<PyObject*, DataType> seen;
  if (const auto found = seen.find(key.ptr()); found != seen.end()) return found->second;
  const std::string text = text_of(dtype);
  const auto* const found =
      std::ranges::find(formats::kTable, text.substr(text.find('.') + 1), &formats::Facts::name_in_arrays);
  // An array type of 4-bit elements holds one in each byte, unless its name says that it holds two.
  if (found == formats::kTable.end() || (found->bits < 8 && !text.ends_with("_x2"))) {
    refuse(name, " has type " + text +
                     ", but must have a real number type of whole bytes; 4-bit codes are given as uint8, two in each");
  }
  return seen[key.inc_ref().ptr()] = found->bits < 8 ? DataType::uint8 : found->type;
}

void check_rank(int64_t rank, const char* name) {
  if (rank > Dims::kMaxSize) refuse(name, " has " + std::to_string(rank) + " dimensions, but may have at most 8");
}

namespace {

View view_of_numpy(PyArrayObject* array, const char* name) {
  const nb::handle dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  if (PyArray_ISBYTESWAPPED(array))
    refuse(name, " has type " + text_of(dtype) + ", but must have the machine's byte order");
  check_rank(PyArray_NDIM(array), name);
  View view;
  view.data = PyArray_DATA(array);
  view.type = type_of(reinterpret_cast<PyObject*>(PyArray_DESCR(array)->typeobj), dtype, name);
  view.writable = PyArray_ISWRITEABLE(array);
  const int64_t element_bytes = PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    // NumPy leaves any stride where none is ever taken.
    const bool taken = PyArray_DIM(array, axis) > 1 && PyArray_SIZE(array) > 0;
    const int64_t stride = taken ? PyArray_STRIDE(array, axis) : element_bytes;
    if (stride % element_bytes != 0)
      refuse(name, " has a stride of " + std::to_string(stride) + " bytes, but must step by whole elements");
    view.shape.push_back(PyArray_DIM(array, axis));
    view.strides.push_back(stride / element_bytes);
  }
  return view;
}

bool hides_elements(nb::handle array) {
  nb::object answer;
  sleep_if_ended_in([&] { answer = nb::module_::import_("numpy.ma").attr("is_masked")(array); });
  return nb::cast<bool>(answer);
}

void count_nibbles(View& bytes, const char* name) {
  if (bytes.rank() == 0 || (bytes.shape.back() > 1 && bytes.strides.back() != 1)) {
    refuse(name, " holds 4-bit codes, so its last dimension must be contiguous");
  }
  for (int axis = 0; axis < bytes.rank(); ++axis) bytes.strides[axis] *= 2;
  bytes.shape.back() *= 2;
  bytes.strides.back() = 1;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_numpy_array(nb::handle object) { return PyArray_Check(object.ptr()); }

nb::object empty_numpy(const nb::tuple& shape, nb::handle dtype) {
  std::array<npy_intp, NPY_MAXDIMS> sizes;
  for (size_t axis = 0; axis < shape.size(); ++axis) sizes.at(axis) = nb::cast<npy_intp>(shape[axis]);
  PyArray_Descr* description = nullptr;
  if (PyArray_DescrConverter(dtype.ptr(), &description) == 0) throw nb::python_error();
  PyObject* const array = PyArray_Empty(static_cast<int>(shape.size()), sizes.data(), description, 0);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

View view_to_write(nb::handle array, const char* name) {
  if (is_numpy_array(array)) return view_of_numpy(reinterpret_cast<PyArrayObject*>(array.ptr()), name);
  if (is_torch_tensor(array)) return view_of_torch(array, name);
  refuse_kind(name, array, "a NumPy array or a PyTorch tensor");
}

View view_of(nb::handle array, const char* name) {
  View view = view_to_write(array, name);
  if (!PyArray_CheckExact(array.ptr()) && is_numpy_array(array) && hides_elements(array))
    refuse(name, " has masked elements, but must have a value in each; call filled()");
  return view;
}

std::optional<View> view_or_none(nb::handle array, const char* name) {
  return array.is_none() ? std::nullopt : std::optional(view_of(array, name));
}

Quantized quantized_of(nb::handle parts, const char* codes_name, const char* scales_name) {
  const auto tuple = nb::cast<nb::tuple>(parts);
  const auto form = nb::cast<nb::tuple>(tuple[3]);
  const auto type = static_cast<DataType>(nb::cast<uint8_t>(form[0]));
  Quantized result{.codes = view_of(tuple[0], codes_name),
                   .scales = view_of(tuple[1], scales_name),
                   .granularity = static_cast<Granularity>(nb::cast<uint8_t>(form[1])),
                   .zero_points = view_or_none(tuple[2], "zero_points"),
                   .ceil_scales = nb::cast<bool>(form[2]),
                   .rotated = nb::cast<bool>(form[3])};
  if (result.codes.type == DataType::uint8) {
    result.codes.type = type;
    if (bits_of(type) == 4) count_nibbles(result.codes, codes_name);
  }
  if (result.scales.type == DataType::uint8) result.scales.type = DataType::e8m0;
  return result;
}

}  // namespace qfuse::python
