#include "cann/aclnn/operator.h"

#include "cann/data_types.h"

namespace qfuse::cann {
namespace {

Argument checked_argument(const Tensor& tensor, std::string_view name, TypeSet allowed, std::string_view reason,
                          Use use) {
  const auto type = tensor ? data_type_of(tensor.layout->type) : DataType::float32;
  if (type && (!tensor || allowed.contains(*type))) return {tensor, name, {*type}, reason, use};
  std::vector<DataType> types;
  for (const DataType each : allowed) types.push_back(each);
  refuse_type(tensor, name, types, reason);
}

std::string_view second_phase_of(std::string_view function) {
  function.remove_suffix(std::string_view("GetWorkspaceSize").size());
  return function;
}

}  // namespace

const Parameter* Given::find(std::string_view name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  return found == parameters_.end() ? nullptr : &*found;
}

const Tensor& Given::tensor(std::string_view name) const {
  static constinit const Tensor kAbsent;
  const Parameter* const found = find(name);
  return found == nullptr ? kAbsent : *found;
}

Argument Given::operator()(std::string_view name, TypeSet allowed, std::string_view reason) const {
  const Parameter* const found = find(name);
  const bool written = found != nullptr && found->role.access == Access::written;
  return checked_argument(tensor(name), name, allowed, reason, written ? Use::output : Use::input);
}

Argument Given::weight(std::string_view name, TypeSet allowed, std::string_view reason) const {
  return checked_argument(tensor(name), name, allowed, reason, Use::weight);
}

size_t choice_of(std::string_view name, std::string_view given, std::initializer_list<std::string_view> words,
                 std::string_view reason) {
  const auto* const found = std::ranges::find(words, given);
  if (found != words.end()) return found - words.begin();
  std::vector<Quoted> quoted;
  for (const std::string_view word : words) quoted.push_back({word});
  refuse(name, " is ", Quoted{given}, ", but must be ", listed(quoted), reason);
}

int checked_axis(std::string_view name, int64_t axis, const Argument& of) {
  require(axis >= -of.rank() && axis < of.rank(), name, " is ", axis, ", but must be from ", -of.rank(), " to ",
          of.rank() - 1, ", as ", of.name(), " has shape ", of.shape());
  return static_cast<int>(axis < 0 ? axis + of.rank() : axis);
}

CpuOperator::CpuOperator(const char* function, uint64_t* workspace_size, aclOpExecutor** executor)
    : phase_(second_phase_of(function), workspace_size, executor) {}

void CpuOperator::expect_cpu() const {
  if (settings().backend != Device::Kind::cpu)
    fail(ErrorCode::unavailable, "the CUDA back end has no kernels for ", phase_.operation, "; use QFUSE_BACKEND=cpu");
}

}  // namespace qfuse::cann
