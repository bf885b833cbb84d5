#include "tensors.h"

#include <nanobind/ndarray.h>

#include "gil.h"

namespace qfuse::python {
namespace {

// The start of DLPackExchangeAPI, as version 1 of DLPack lays it out.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* earlier_version;
  std::array<void (*)(), 3> owning_conversions;
  int (*describe)(void* object, nb::dlpack::dltensor* description);
};

const ExchangeApi& exchange_api(nb::handle tensor, const char* name) {
  static const ExchangeApi* api = nullptr;
  if (api != nullptr) return *api;
  const nb::object capsule = nb::getattr(tensor.type(), "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) != 0) {
    const auto* const offered = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (offered->major_version == 1) return *(api = offered);
  }
  refuse(name, " comes from a PyTorch without version 1 of DLPack's C interface, but needs it: install torch>=2.10");
}

// A fake, wrapping or freed tensor has a null storage, which an offset hides.
bool has_memory(nb::handle tensor, const nb::dlpack::dltensor& described) {
  static const nb::handle kStorageOffset = PyUnicode_InternFromString("storage_offset");
  const auto address = reinterpret_cast<uintptr_t>(described.data) + described.byte_offset;
  if (address == 0) return std::count(described.shape, described.shape + described.ndim, 0) > 0;
  // No tensor is this long, and asking for the offset is slow.
  if (address >> 44 != 0) return true;
  return address !=
         nb::cast<uintptr_t>(tensor.attr(kStorageOffset)()) * described.dtype.bits * described.dtype.lanes / 8;
}

// None if it has not been imported.
nb::object loaded_module(const char* name) { return nb::handle(PyImport_GetModuleDict()).attr("get")(name); }

// It runs no Python code. That could hand the GIL to a thread that then waits, holding it, for the same static.
nb::handle torch_function(const char* name) { return nb::object(loaded_module("torch._C").attr(name)).release(); }

// The first two questions are quick, and the third is not. Modes that record nothing, as FlopCounterMode, are welcome.
bool make_fx_is_tracing() {
  static const nb::handle kDispatchModes = torch_function("_len_torch_dispatch_stack");
  static const nb::handle kAnyFunctionMode = torch_function("_is_torch_function_mode_enabled");
  if (nb::cast<int>(kDispatchModes()) == 0 && !nb::cast<bool>(kAnyFunctionMode())) return false;
  const nb::object tracer = loaded_module("torch.fx.experimental.proxy_tensor");
  return !tracer.is_none() && !tracer.attr("get_proxy_mode")().is_none();
}

nb::handle tensor_class;

// Reading a tensor's dtype takes a tenth of a small call, so the usual types are told by DLPack's description.
DataType element_type(nb::handle tensor, nb::dlpack::dtype described, const char* name) {
  static const nb::handle kDtype = PyUnicode_InternFromString("dtype");
  if (described == nb::dtype<float>()) return DataType::float32;
  if (described == nb::dlpack::dtype{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1})
    return DataType::bfloat16;
  const nb::object dtype = tensor.attr(kDtype);
  return type_of(dtype, dtype, name);
}

// Of a row-major tensor. None if a size is a tracer's symbol.
nb::object dense_strides(const nb::tuple& shape) {
  const auto rank = static_cast<Py_ssize_t>(shape.size());
  nb::object strides = nb::steal(PyTuple_New(rank));
  int64_t stride = 1;
  for (Py_ssize_t axis = rank - 1; axis >= 0; --axis) {
    PyTuple_SET_ITEM(strides.ptr(), axis, nb::int_(stride).release().ptr());
    int64_t size = 0;
    if (!nb::try_cast(shape[axis], size, /*convert=*/false)) return nb::none();
    if (__builtin_mul_overflow(stride, std::max<int64_t>(size, 1), &stride)) return nb::none();
  }
  return strides;
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  if (!tensor_class) {
    const nb::object torch = loaded_module("torch");
    if (torch.is_none()) return false;
    tensor_class = nb::object(torch.attr("Tensor")).release();
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_class.ptr())) != 0;
}

bool is_plain_tensor(nb::handle object) { return is_torch_tensor(object) && object.type().is(tensor_class); }

View view_of_torch(nb::handle tensor, const char* name) {
  static const nb::handle kIsNeg = PyUnicode_InternFromString("is_neg");
  nb::dlpack::dltensor described;
  const bool dense = exchange_api(tensor, name).describe(tensor.ptr(), &described) == 0;
  if (!dense) PyErr_Clear();
  View view;
  view.type = element_type(tensor, dense ? described.dtype : nb::dlpack::dtype{}, name);
  const bool cuda = described.device.device_type == nb::device::cuda::value;
  if (!dense || (!cuda && described.device.device_type != nb::device::cpu::value) || !has_memory(tensor, described)) {
    refuse(name, " is a " + text_of(tensor.attr("layout")) + " tensor on " + text_of(tensor.attr("device")) +
                     ", but must be a dense one with memory of its own, on the CPU or a CUDA device");
  }
  if (nb::cast<bool>(tensor.attr(kIsNeg)()))
    refuse(name, " is a lazily negated view, but must hold its values; call resolve_neg()");
  check_rank(described.ndim, name);
  if (cuda) view.device = {Device::Kind::cuda, described.device.device_id};
  view.data = static_cast<std::byte*>(described.data) + described.byte_offset;
  view.shape = Dims(std::span<const int64_t>(described.shape, described.ndim));
  view.strides = Dims(std::span<const int64_t>(described.strides, described.ndim));
  view.writable = true;
  return view;
}

nb::object empty_tensor(nb::handle like, const nb::tuple& shape, nb::handle dtype) {
  static const nb::handle kIsCpu = PyUnicode_InternFromString("is_cpu");
  // What torch.compile's programs allocate with. It skips the dispatcher, and takes a fifth of new_empty's time.
  static const nb::handle kAllocate =
      nb::object(torch_function("_dynamo").attr("guards").attr("_empty_strided_cpu")).release();
  if (is_plain_tensor(like) && like.attr(kIsCpu).ptr() == Py_True) {
    const nb::object strides = dense_strides(shape);
    if (!strides.is_none()) return kAllocate(shape, strides, dtype);
  }
  nb::object result;
  sleep_if_ended_in([&] { result = like.attr("new_empty")(shape, nb::arg("dtype") = dtype); });
  return result;
}

void expect_untraced(nb::handle result) {
  if (is_numpy_array(result) || !is_torch_tensor(result)) return;
  // PyTorch is removing this tracer.
  static const nb::handle kJitIsTracing = nb::getattr(loaded_module("torch._C"), "_is_tracing", nb::none()).release();
  const bool jit = !kJitIsTracing.is_none() && nb::cast<bool>(kJitIsTracing());
  if (!jit && !make_fx_is_tracing()) return;
  refuse(
      jit ? "torch.jit.trace" : "make_fx or torch.export",
      " is tracing this call, but cannot record qfuse's functions; trace the layers of qfuse.torch, or make the call "
      "outside the trace");
}

void mark_written(nb::handle result) {
  if (is_numpy_array(result) || !is_torch_tensor(result)) return;
  static const nb::handle kIncrementVersion = torch_function("_increment_version");
  kIncrementVersion(nb::make_tuple(result));
}

}  // namespace qfuse::python
