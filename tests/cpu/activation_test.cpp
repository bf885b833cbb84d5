// The activation functions' kernels.
#include "reference/activation.h"

#include <bit>

#include "support/cpus.h"
#include "support/tensors.h"

namespace support {
namespace {

SUITE_ON_EACH_CPU(Activations);

constexpr std::array kExactFunctions{reference::gelu, reference::gelu_tanh, reference::silu, reference::relu};

TEST_P(Activations, AreWithinTheirBoundOverAllFloats) {
  Array inputs(DataType::float32, {60001});
  Random random(1);
  for (int64_t i = 0; i < inputs.size(); ++i) {
    const double any = std::bit_cast<float>(static_cast<uint32_t>(random.between(0, 0x7F7FFFFF))) * (i % 2 * 2 - 1.0);
    inputs.values[i] = i % 3 == 0 ? any : static_cast<float>(random.between(-1e7, 1e7)) / (i % 3 == 1 ? 1.4e6F : 1e5F);
  }
  inputs.values[5] = NAN;
  inputs.values[7] = INFINITY;
  Tensors tensors;
  const auto* const values = static_cast<const float*>(tensors.add(inputs).data);
  for (size_t function = 0; function < kExactFunctions.size(); ++function) {
    const View result = tensors.blank(DataType::float32, inputs.shape);
    kernel_sets()[GetParam()].kernels.activations.at(function)(
        {values, nullptr, nullptr, nullptr, inputs.size(), static_cast<float*>(result.data)});
    const Array actual = read(result);
    for (int64_t i = 0; i < inputs.size(); ++i) {
      const double exact = kExactFunctions.at(function)(inputs.values[i]);
      const double got = actual.values[i];
      if (std::isnan(exact) ? std::isnan(got)
                            : got == exact || std::abs(got - exact) <= reference::activation_bound(exact))
        continue;
      FAIL() << "function " << function << " of " << inputs.values[i] << " is " << got << ", not " << exact;
    }
  }
}

}  // namespace
}  // namespace support
