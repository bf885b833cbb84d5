#include "fuzz/verdicts.h"

#include <array>
#include <cstdio>
#include <cstdlib>

namespace fuzz {
namespace {

std::array<long, 3> counts{};

void report() {
  const auto [refused, ran, too_large] = counts;
  std::fprintf(stderr, "%ld calls ran, %ld were refused, %ld were too large to run\n", ran, refused, too_large);
  constexpr long kEnoughToJudge = 1000;
  const long all = refused + ran + too_large;
  expect(all < kEnoughToJudge || ran * 20 > all, "over one call in twenty is accepted");
}

[[maybe_unused]] const int kReportsAtExit = std::atexit(report);

}  // namespace

void count(Verdict verdict) { ++counts.at(static_cast<size_t>(verdict)); }

void expect(bool holds, std::string_view promise, std::string_view detail) {
  if (holds) return;
  std::fprintf(stderr, "expected that %.*s: %.*s\n", static_cast<int>(promise.size()), promise.data(),
               static_cast<int>(detail.size()), detail.empty() ? "" : detail.data());
  std::abort();
}

}  // namespace fuzz
