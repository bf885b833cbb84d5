// What an operator does with each of its tensors, and from that, what happens where they share memory. An input that an
// output overlaps is read from a copy, and outputs that overlap each other are refused.
#pragma once

#include <span>
#include <string_view>

#include "backend/engine.h"
#include "cann/aclnn/tensor.h"

namespace qfuse::cann {

enum class Access : uint8_t { read, written, unused };

struct Role {
  Access access;
  // An output's own name. For an input, that of an output which may be the very same view and needs no copy then.
  std::string_view output_name;
};

// One of the arguments of a C call. The descriptor may be null.
struct Declared {
  const aclTensor* descriptor;
  Role role;
  std::string_view name{};
};

inline Declared as_input(const aclTensor* descriptor, std::string_view in_place_with = "") {
  return {descriptor, {Access::read, in_place_with}};
}

// Inputs that rules find by name.
inline Declared optional(const aclTensor* descriptor, std::string_view name, std::string_view in_place_with = "") {
  return {descriptor, {Access::read, in_place_with}, name};
}
inline Declared required(const aclTensor* descriptor, std::string_view name, std::string_view in_place_with = "") {
  return optional(not_null(descriptor, name), name, in_place_with);
}
// One that the rules refuse unless it is null or empty.
inline Declared reserved(const aclTensor* descriptor, std::string_view name) {
  return {descriptor, {Access::unused, ""}, name};
}

inline Declared optional_output(const aclTensor* descriptor, std::string_view name) {
  return {descriptor, {Access::written, name}, name};
}

// Refuses a null one, even if this call does not write it.
Declared as_output(const aclTensor* descriptor, std::string_view name, bool written = true);

struct Parameter : Tensor {
  Parameter(const Declared& declared) : Tensor(declared.descriptor), role(declared.role), name(declared.name) {}

  Role role;
  std::string_view name;
};

using Parameters = std::span<const Parameter>;

// The rest are for parameters that the operator's rules have accepted.

// The positions of the inputs that must be copied. Refuses outputs that overlap each other.
std::vector<size_t> overwritten_inputs(Parameters parameters);

// Copies an input's elements into new memory on the engine's device, which it returns, and points `tensor` there.
backend::Memory move_to_copy(backend::Engine& engine, Tensor& tensor);

}  // namespace qfuse::cann
