#include "cann/ops/group_rules.h"

#include <bit>
#include <charconv>

#include "cann/chip_profiles.h"
#include "cann/direct.h"

namespace qfuse::cann {
namespace {

void check_comm_mode(const char* mode) {
  const ChipProfile& chip = chip_profile();
  if (mode == nullptr) {
    if (!chip.null_comm_mode) chip.refuse("commMode is null, but must be ", listed(chip.comm_modes));
    return;
  }
  const std::string_view given = mode;
  require(given == "ai_cpu" || given == "ccu", "commMode is ", Quoted{given},
          R"(, but must be "ai_cpu", "ccu" or null)");
  if (std::ranges::find(chip.comm_modes, given) == chip.comm_modes.end()) {
    chip.refuse("commMode is ", Quoted{given}, ", but must be ", listed(chip.comm_modes));
  }
}

// 0 for any other name.
int direct_group_size(std::string_view group) {
  int size = 0;
  if (group.starts_with(detail::kDirectGroupPrefix))
    std::from_chars(group.begin() + detail::kDirectGroupPrefix.size(), group.end(), size);
  return size;
}

}  // namespace

Group check_communication(const Communication& given) {
  const std::string_view group = not_null(given.group, "group");
  const std::string_view reduce_op = not_null(given.reduce_op, "reduceOp");
  require(reduce_op == "sum", "reduceOp is ", Quoted{reduce_op}, R"(, but must be "sum")");
  require(given.turn == 0, "commTurn is ", given.turn, ", but must be 0");
  require(given.stream_mode == 1, "streamMode is ", given.stream_mode, ", but must be 1");
  if (given.mode) check_comm_mode(*given.mode);

  const auto rank = rank_named(group);
  const int size = rank ? rank->communicator().size() : direct_group_size(group);
  require(size > 0, "group is ", Quoted{group}, ", but must be what HcclGetCommName gives for a live communicator");
  require(std::has_single_bit(static_cast<unsigned>(size)), "group has ", size,
          " ranks, but must have 1, 2, 4, 8, 16, 32 or 64");
  const ChipProfile& chip = chip_profile();
  if (size > chip.most_ranks) chip.refuse("group has ", size, " ranks, but may have at most ", chip.most_ranks);
  return {size, rank};
}

}  // namespace qfuse::cann
