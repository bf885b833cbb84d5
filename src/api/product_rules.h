// The rules for x and a weight, which all the linear calls share.
#pragma once

#include "api/weights.h"

namespace qfuse::api {

// Checks x against the weight, and fills in all of a product but its bias.
class ProductRules {
 public:
  ProductRules(Device device, const Quantized& x, const CheckedWeight& weight, ProductProblem& product);
  ProductRules(Device device, const View& x, const CheckedWeight& weight, ProductProblem& product);

  // x's, with this size last.
  [[nodiscard]] Dims shape_with(int64_t columns) const { return with_last(elements_.shape(), columns); }
  void expect_apart_from_operands(const Argument& output) const;

 private:
  void take_elements(ProductProblem& product) const;

  const CheckedWeight& weight_;
  Argument elements_;
  Argument scales_;
};

// Refuses a value that names none.
const ActivationFacts& checked_activation(Activation activation);

// The kind that Exchange::fp8 stands for.
inline ExchangeKind fp8_exchange_for(DataType activations) {
  return activations == DataType::e5m2 ? ExchangeKind::e5m2 : ExchangeKind::e4m3;
}

}  // namespace qfuse::api
