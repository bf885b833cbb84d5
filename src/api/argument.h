// A view given to the native API, while it is checked.
#pragma once

#include <optional>

#include "core/named_view.h"

namespace qfuse::api {

enum class Use : uint8_t { input, output };

class Argument : public NamedView {
 public:
  // `device` is the context's. A reason is added to the message about the type as it is.
  Argument(Device device, const View& view, std::string_view name, TypeSet allowed, std::string_view reason = "",
           Use use = Use::input);
  Argument(Device device, const std::optional<View>& view, std::string_view name, TypeSet allowed,
           std::string_view reason = "", Use use = Use::input);

  // For an output. Views that only interleave count as apart.
  void expect_apart_from(const Argument& other) const;
  void expect_same_as_or_apart_from(const Argument& other) const;

 private:
  void check(Device device, const View& view, TypeSet allowed, std::string_view reason, Use use);

  int64_t bytes_ = 0;  // from the first element to the end of the last
};

}  // namespace qfuse::api
