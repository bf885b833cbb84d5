// What each chip accepts, so that CI can catch a call which that chip would refuse. QFUSE_SOC chooses one.
#pragma once

#include <span>
#include <string_view>

#include "aclnn/acl_meta.h"
#include "core/named_view.h"
#include "core/settings.h"

namespace qfuse::cann {

// The types of x2Scale that go with one kind of int8 call.
struct Int8ScaleRule {
  DataType output;
  bool per_token;
  std::span<const DataType> scales;
};

struct AbsentOperator {
  std::string_view name;
  aclnnStatus status = ACLNN_ERR_PARAM_INVALID;
};

struct ChipProfile {
  const char* name;
  std::span<const DataType> element_types;
  std::span<const DataType> nz_types;
  std::span<const Int8ScaleRule> int8_scales;
  int most_ranks;
  bool mx_scales_per_batch;
  std::span<const std::string_view> comm_modes;
  bool null_comm_mode;
  std::span<const AbsentOperator> absent_operators;

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    qfuse::refuse(parts..., " under QFUSE_SOC=", name);
  }
};

// Without QFUSE_SOC, one that narrows nothing.
const ChipProfile& chip_profile();

// That the chip has this operator, or this tensor's type of codes.
void expect_on_chip(std::string_view operation);
void expect_on_chip(const NamedView& codes);

// A rule of one operator that only one chip has.
template <typename... Parts>
void require_on(Chip chip, bool holds, const Parts&... parts) {
  if (!holds && settings().chip == chip) chip_profile().refuse(parts...);
}

}  // namespace qfuse::cann
