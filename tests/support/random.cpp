#include "support/random.h"

#include <cmath>

namespace support {
namespace {

Array generated(DataType type, const Dims& shape, const auto& next) {
  Array result(type, shape);
  for (double& value : result.values) value = reference::rounded(type, next());
  return result;
}

}  // namespace

int64_t Random::between(int64_t least, int64_t most) { return std::uniform_int_distribution(least, most)(engine_); }

Array Random::uniform(DataType type, const Dims& shape, double least, double most) {
  return generated(type, shape, [&] { return std::uniform_real_distribution(least, most)(engine_); });
}

Array Random::normal(DataType type, const Dims& shape, double spread) {
  std::normal_distribution distribution(0.0, spread);
  return generated(type, shape, [&] { return distribution(engine_); });
}

Array Random::any_codes(DataType type, const Dims& shape) {
  return generated(type, shape, [&] {
    while (true) {
      const double value = reference::value_of(type, engine_() >> (64 - reference::bit_count(type)));
      if (std::isfinite(value)) return value;
    }
  });
}

Array Random::powers_of_two(DataType type, const Dims& shape, int least, int most) {
  return generated(type, shape, [&] { return std::ldexp(1, static_cast<int>(between(least, most))); });
}

Array array_of(DataType type, const Dims& shape, const std::vector<double>& values) {
  size_t index = 0;
  return generated(type, shape, [&] { return values.at(index++); });
}

}  // namespace support
