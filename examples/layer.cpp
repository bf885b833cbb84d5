// Add + norm + quantize, then a linear layer, through the C++ API.
#include <qfuse/qfuse.h>

#include <cstdio>
#include <vector>

int main() {
  constexpr int64_t m = 4, k = 256, n = 8;
  std::vector<float> x(m * k, -1), gamma(k, 1), w(n * k, 0), sum(m * k), y(m * n);
  for (size_t i = 0; i < x.size(); i += 2) x[i] = 1;
  for (size_t i = 0; i < w.size(); i += 2) w[i] = 1;
  const auto view = [](std::vector<float>& values, const qfuse::Dims& shape) {
    return qfuse::View(values.data(), qfuse::DataType::float32, shape);
  };

  qfuse::Context context;
  const qfuse::Packed weight = pack(context, quantize(context, view(w, {n, k}), qfuse::Scheme::int8));
  const qfuse::Quantized q = allocate(context, {m, k}, weight.scheme().for_activations());

  add_norm_quant(context, {.x = view(x, {m, k}), .residual = view(x, {m, k}), .gamma = view(gamma, {k})},
                 {.quantized = q, .sum = view(sum, {m, k})});
  linear(context, q, weight, view(y, {m, n}));
  std::printf("got %.1f, expected 128.0\n", y[0]);
}
