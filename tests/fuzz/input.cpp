#include "fuzz/input.h"

namespace fuzz {

int64_t Input::edge() {
  const int64_t form = between(0, 7);
  if (form < 3) return between(0, 4);
  if (form == 3) return ConsumeIntegral<int64_t>();
  const uint64_t near_power = (uint64_t{1} << between(0, 63)) + between(0, 2) - 1;
  return static_cast<int64_t>(form == 4 ? -near_power : near_power);
}

}  // namespace fuzz
