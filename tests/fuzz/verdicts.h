// What a fuzzer makes of each call. The shares are printed at exit, and a run in which few calls ran fails.
#pragma once

#include <string_view>

namespace fuzz {

enum class Verdict {
  refused,
  ran,
  too_large,  // to give it memory or time
};

void count(Verdict verdict);

// Ends the run with a finding, unless it holds.
void expect(bool holds, std::string_view promise, std::string_view detail = {});

}  // namespace fuzz
