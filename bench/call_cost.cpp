// The C++ side of call_cost.py. For each name that it reads, it prints that call's mean time in microseconds.
#include <qfuse/qfuse.h>

#include <chrono>
#include <iostream>
#include <map>
#include <string>
#include <vector>

int main() {
  constexpr int64_t kWidth = 64;
  std::vector<float> ones(kWidth * kWidth, 1);
  std::vector<float> result(kWidth);
  const qfuse::View matrix(ones.data(), qfuse::DataType::float32, {kWidth, kWidth});
  const qfuse::View x(ones.data(), qfuse::DataType::float32, {1, kWidth});
  const qfuse::View gamma(ones.data(), qfuse::DataType::float32, {kWidth});
  const qfuse::View y(result.data(), qfuse::DataType::float32, {1, kWidth});

  qfuse::Context context;
  const qfuse::Packed weight = pack(context, quantize(context, matrix, qfuse::Scheme::int8));
  const qfuse::Quantized q = quantize(context, x, qfuse::Scheme::int8);
  const std::map<std::string, std::function<void()>> calls{
      {"quantize", [&] { quantize(context, x, q); }},
      {"linear", [&] { linear(context, q, weight, y); }},
      {"add_norm_quant",
       [&] {
         add_norm_quant(context, {.x = x, .residual = x, .gamma = gamma, .beta = gamma}, {.quantized = q, .sum = y});
       }},
  };

  std::string name;
  for (int repeats = 0; std::cin >> name >> repeats;) {
    const auto& call = calls.at(name);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) call();
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() / repeats << '\n' << std::flush;
  }
}
