// A fuzzer's bytes as choices. Once they run out every choice is the usual one, so a short input is a valid call.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

namespace fuzz {

class Input : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  bool flag() { return ConsumeBool(); }
  bool rarely() { return between(0, 31) == 17; }
  // Both ends are included.
  int64_t between(int64_t least, int64_t most) { return ConsumeIntegralInRange(least, most); }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  // Mostly near a power of two, of either sign.
  int64_t edge();
  int64_t usually(int64_t value) { return rarely() ? edge() : value; }
  // A dimension, usually from 1 to `most`.
  int64_t size(int64_t most) { return usually(between(1, most)); }
  double usually_real(double value) { return rarely() ? ConsumeFloatingPoint<double>() * between(0, 2) : value; }
};

}  // namespace fuzz
