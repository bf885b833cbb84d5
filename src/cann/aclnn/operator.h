// What an operator's file is made of: its named tensors, rules that turn them into a problem, and its two C calls.
#pragma once

#include <string>

#include "cann/aclnn/argument.h"
#include "cann/aclnn/executor.h"
#include "cann/chip_profiles.h"

namespace qfuse::cann {

inline constexpr TypeSet kHalfFloats{DataType::float16, DataType::bfloat16};

// A call's tensors by name. One that this version of the operator lacks counts as null.
class Given {
 public:
  explicit Given(Parameters parameters) : parameters_(parameters) {}

  [[nodiscard]] const Tensor& tensor(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return static_cast<bool>(tensor(name)); }
  // Checks a tensor. A reason is added to the refusal of its type.
  [[nodiscard]] Argument operator()(std::string_view name, TypeSet allowed, std::string_view reason = "") const;
  // The same for one that may be in NZ format.
  [[nodiscard]] Argument weight(std::string_view name, TypeSet allowed, std::string_view reason = "") const;
  void expect_absent(std::string_view name, std::string_view reason) const {
    cann::expect_absent(tensor(name), name, reason);
  }

 private:
  [[nodiscard]] const Parameter* find(std::string_view name) const;

  Parameters parameters_;
};

// For a case that the vendor documents.
template <typename... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  refuse(parts..., ", which qfuse does not support");
}

// An option's text is copied, since rules run again when an address changes.
inline std::string text_or(const char* text, const char* otherwise) { return text == nullptr ? otherwise : text; }

// The position of `given` among the words.
size_t choice_of(std::string_view name, std::string_view given, std::initializer_list<std::string_view> words,
                 std::string_view reason = "");
// From 0, for an axis that may count from the end.
int checked_axis(std::string_view name, int64_t axis, const Argument& of);

// Some pages give an inner status for a bad argument, and some of those keep 161002 for a bad type.
template <typename Rules>
auto with_status(aclnnStatus status, aclnnStatus for_types, Rules rules) {
  return [=](const Given& given) {
    try {
      return rules(given);
    } catch (const WrongType& error) {
      throw OperatorError(for_types, error.what());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      throw OperatorError(status, error.what());
    }
  };
}

// The first phase of an operator that only the CPU has kernels for.
class CpuOperator {
 public:
  CpuOperator(const char* function, uint64_t* workspace_size, aclOpExecutor** executor);

  // `rules(given)` gives a problem or an Invocation.
  template <typename Rules>
  void plan(std::initializer_list<Declared> tensors, Rules rules, const std::optional<Group>& group = {}) const {
    expect_cpu();
    phase_.plan(
        tensors,
        [rules = std::move(rules)](Parameters parameters) {
          if constexpr (std::is_same_v<decltype(rules(Given(parameters))), Invocation>) {
            return rules(Given(parameters));
          } else {
            return invocation_for(rules(Given(parameters)));
          }
        },
        group);
  }

 private:
  void expect_cpu() const;

  FirstPhase phase_;
};

// `function` is the first phase's own name. `body(call)` plans the call.
template <typename Body>
aclnnStatus first_phase(const char* function, uint64_t* workspace_size, aclOpExecutor** executor, const Body& body) {
  return aclnn_call(function, [&] { body(CpuOperator(function, workspace_size, executor)); });
}

}  // namespace qfuse::cann
