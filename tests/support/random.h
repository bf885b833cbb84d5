// Seeded data.
#pragma once

#include <random>

#include "reference/array.h"

namespace support {

using qfuse::DataType;
using qfuse::Dims;
using reference::Array;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends are included.
  int64_t between(int64_t least, int64_t most);

  Array uniform(DataType type, const Dims& shape, double least, double most);
  Array normal(DataType type, const Dims& shape, double spread = 1);
  // Every finite code is as likely as any other.
  Array any_codes(DataType type, const Dims& shape);
  Array powers_of_two(DataType type, const Dims& shape, int least, int most);

 private:
  std::mt19937_64 engine_;
};

// With these values, rounded to the type.
Array array_of(DataType type, const Dims& shape, const std::vector<double>& values);

}  // namespace support
