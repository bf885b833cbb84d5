#include "cann/aclnn/tensor.h"

#include <algorithm>
#include <cstring>

#include "cann/data_types.h"
#include "cann/status.h"
#include "core/sizes.h"

using namespace qfuse;
using namespace qfuse::cann;

Tensor::Tensor(const aclTensor* descriptor) {
  if (descriptor != nullptr) *this = descriptor->tensor;
}

namespace {

template <typename T>
std::vector<T> copy_of(const T* values, uint64_t count, std::string_view name) {
  constexpr uint64_t kMostValues = 1 << 20;
  require(count <= kMostValues, name, " has ", count, " values, but may have at most ", kMostValues);
  if (count > 0) not_null(values, name);
  return std::vector<T>(values, values + count);
}

// A shape that overflows here is refused by whichever first phase gets it.
std::vector<int64_t> default_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  CheckedSize step = 1;
  for (size_t axis = shape.size(); axis-- > 0; step = step * shape[axis]) strides[axis] = step.value();
  return strides;
}

const Layout& layout_of(const aclTensor* tensor) { return *not_null(tensor, "tensor")->tensor.layout; }

void hand_out(const std::vector<int64_t>& source, int64_t** values, uint64_t* count) {
  not_null(values, "values");
  not_null(count, "count");
  *values = new int64_t[source.size()];
  *count = source.size();
  std::ranges::copy(source, *values);
}

}  // namespace

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType, const int64_t* stride,
                           int64_t offset, aclFormat format, const int64_t* storageDims, uint64_t storageDimsNum,
                           void* tensorData) {
  aclTensor* result = nullptr;
  aclnn_call(__func__, [&] {
    auto shape = copy_of(viewDims, viewDimsNum, "viewDims");
    auto strides = stride == nullptr ? default_strides(shape) : copy_of(stride, viewDimsNum, "stride");
    Tensor tensor;
    tensor.layout = std::make_shared<Layout>(Layout{std::move(shape), std::move(strides), offset, dataType, format,
                                                    copy_of(storageDims, storageDimsNum, "storageDims")});
    tensor.address = std::make_shared<std::atomic<void*>>(tensorData);
    result = new aclTensor{std::move(tensor)};
  });
  return result;
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  delete tensor;
  return ACLNN_SUCCESS;
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  aclIntArray* result = nullptr;
  aclnn_call(__func__, [&] { result = new aclIntArray{copy_of(value, size, "value")}; });
  return result;
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  delete array;
  return ACLNN_SUCCESS;
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  aclBoolArray* result = nullptr;
  aclnn_call(__func__, [&] { result = new aclBoolArray{copy_of(value, size, "value")}; });
  return result;
}

aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) {
  delete array;
  return ACLNN_SUCCESS;
}

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  aclScalar* result = nullptr;
  aclnn_call(__func__, [&] {
    not_null(value, "value");
    const size_t bytes = aclDataTypeSize(dataType);
    require(bytes > 0, "dataType is ", name_of(dataType), ", but must be an aclDataType");
    uint64_t bits = 0;
    std::memcpy(&bits, value, bytes);
    result = new aclScalar{dataType, bits};
  });
  return result;
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  delete scalar;
  return ACLNN_SUCCESS;
}

aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return aclnn_call(__func__, [&] { hand_out(layout_of(tensor).shape, values, count); });
}

aclnnStatus aclGetViewStrides(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return aclnn_call(__func__, [&] { hand_out(layout_of(tensor).strides, values, count); });
}

aclnnStatus aclGetStorageShape(const aclTensor* tensor, int64_t** values, uint64_t* count) {
  return aclnn_call(__func__, [&] { hand_out(layout_of(tensor).storage_shape, values, count); });
}

aclnnStatus aclGetViewOffset(const aclTensor* tensor, int64_t* offset) {
  return aclnn_call(__func__, [&] { *not_null(offset, "offset") = layout_of(tensor).offset; });
}

aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType) {
  return aclnn_call(__func__, [&] { *not_null(dataType, "dataType") = layout_of(tensor).type; });
}

aclnnStatus aclGetFormat(const aclTensor* tensor, aclFormat* format) {
  return aclnn_call(__func__, [&] { *not_null(format, "format") = layout_of(tensor).format; });
}

aclnnStatus aclGetRawTensorAddr(const aclTensor* tensor, void** addr) {
  return aclnn_call(__func__, [&] { *not_null(addr, "addr") = *not_null(tensor, "tensor")->tensor.address; });
}

aclnnStatus aclSetRawTensorAddr(aclTensor* tensor, void* addr) {
  return aclnn_call(__func__, [&] { *not_null(tensor, "tensor")->tensor.address = addr; });
}
