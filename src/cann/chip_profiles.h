// What each chip accepts, so that CI can catch a call which that chip would refuse. QFUSE_SOC chooses one.
#pragma once

#include <span>
#include <string_view>

#include "core/data_type.h"
#include "core/error.h"

namespace qfuse::cann {

// The types of x2Scale that go with one kind of int8 call.
struct Int8ScaleRule {
  DataType output;
  bool per_token;
  std::span<const DataType> scales;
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
  bool add_layer_norm_quant;

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    qfuse::refuse(parts..., " under QFUSE_SOC=", name);
  }
};

// Without QFUSE_SOC, one that narrows nothing.
const ChipProfile& chip_profile();

}  // namespace qfuse::cann
