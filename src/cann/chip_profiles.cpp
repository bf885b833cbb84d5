#include "cann/chip_profiles.h"

#include <array>

#include "cann/data_types.h"
#include "cann/status.h"

namespace qfuse::cann {
namespace {

using enum DataType;

constexpr std::array kAllElements{int8, e4m3, e5m2, hifloat8, e2m1};
constexpr std::array kInt8{int8};
constexpr std::array kBf16{bfloat16};
constexpr std::array kFloat{float32};
constexpr std::array kPacked{int64, uint64};
constexpr std::array<Int8ScaleRule, 4> kScalesFollowOutput{{
    {.output = bfloat16, .per_token = false, .scales = kBf16},
    {.output = bfloat16, .per_token = true, .scales = kBf16},
    {.output = float16, .per_token = false, .scales = kPacked},
    {.output = float16, .per_token = true, .scales = kFloat},
}};
constexpr std::array<std::string_view, 2> kCommModes{"ai_cpu", "ccu"};
constexpr auto kAbsentOn950 = std::to_array<AbsentOperator>({{"aclnnAscendQuant"}});
constexpr auto kAbsentOn910B = std::to_array<AbsentOperator>({
    {"aclnnAddLayerNormQuant"},
    {"aclnnAddRmsNormDynamicMxQuant"},
    {"aclnnDynamicMxQuant", ACLNN_ERR_RUNTIME_ERROR},
    {"aclnnDynamicMxQuantV2", ACLNN_ERR_RUNTIME_ERROR},
    {"aclnnDynamicQuantV3"},
    {"aclnnDynamicQuantV4"},
});

// Indexed by Chip.
constexpr std::array<ChipProfile, 3> kProfiles{{
    {.name = "Ascend950",
     .element_types = kAllElements,
     .nz_types = kAllElements,
     .int8_scales = {},
     .most_ranks = kMaxRanks,
     .mx_scales_per_batch = true,
     .comm_modes = kCommModes,
     .null_comm_mode = true,
     .absent_operators = {}},
    {.name = "Ascend950",
     .element_types = kAllElements,
     .nz_types = kInt8,
     .int8_scales = kScalesFollowOutput,
     .most_ranks = kMaxRanks,
     .mx_scales_per_batch = false,
     .comm_modes = kCommModes,
     .null_comm_mode = false,
     .absent_operators = kAbsentOn950},
    {.name = "Ascend910B",
     .element_types = kInt8,
     .nz_types = kInt8,
     .int8_scales = kScalesFollowOutput,
     .most_ranks = 8,
     .mx_scales_per_batch = false,
     .comm_modes = std::span(kCommModes).first(1),
     .null_comm_mode = true,
     .absent_operators = kAbsentOn910B},
}};

}  // namespace

const ChipProfile& chip_profile() { return kProfiles.at(static_cast<size_t>(settings().chip)); }

void expect_on_chip(std::string_view operation) {
  const ChipProfile& chip = chip_profile();
  for (const AbsentOperator& absent : chip.absent_operators) {
    if (absent.name == operation)
      throw OperatorError(absent.status, cat("there is no such operator under QFUSE_SOC=", chip.name));
  }
}

void expect_on_chip(const NamedView& codes) {
  const ChipProfile& chip = chip_profile();
  if (std::ranges::count(chip.element_types, codes.type()) == 0)
    chip.refuse(codes.name(), " has type ", name_of(codes.type()), ", but must have ", names_of(chip.element_types));
}

}  // namespace qfuse::cann
