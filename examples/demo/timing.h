// What the demo's two parts share.
#pragma once

#include <qfuse/qfuse.h>

#include <chrono>
#include <vector>

constexpr int kRanks = 2;
constexpr int kRuns = 15;

inline qfuse::View floats(const std::vector<float>& values, const qfuse::Dims& shape) {
  return {values.data(), qfuse::DataType::float32, shape};
}

template <typename Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
