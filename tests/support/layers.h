// Matmul problems from a few choices, and the native API's result for them.
#pragma once

#include <ostream>

#include "qfuse/linear.h"
#include "reference/matmul.h"
#include "support/tensors.h"

namespace support {

using qfuse::Exchange;
using qfuse::Scheme;
using reference::Layer;

// Activations with one scale for the tensor stand for those with none: in CANN's modes and for bf16 it is 1.
struct Mode {
  std::string_view name;
  Scheme x;
  Scheme weight;
  bool in_cann;
  bool zero_points = false;
  std::optional<DataType> weight_scale_type{};

  [[nodiscard]] bool in_groups() const { return x == Scheme::int8_group; }
  [[nodiscard]] bool integer() const { return x.type == DataType::int8 && !in_groups(); }
  [[nodiscard]] bool has_4_bits() const {
    return std::min(reference::bit_count(x.type), reference::bit_count(weight.type)) == 4;
  }
  [[nodiscard]] bool mx() const { return weight.granularity == qfuse::Granularity::mx; }
  [[nodiscard]] bool blocks() const { return weight.granularity == qfuse::Granularity::block_128x128; }
};

// Those that the device under test has.
std::span<const Mode> modes();
const Mode& mode_named(std::string_view name);

enum class WeightLayout { transposed, plain, transposed_nz, plain_nz, packed };

enum class Values {
  summable,  // floats so few and small that no order of the sum rounds
  any,
};

struct MatmulCase {
  Mode mode = mode_named("int8 token");
  Dims rows{5};  // x's shape without k
  int64_t k = 128;
  int64_t n = 40;
  WeightLayout layout = WeightLayout::transposed;
  DataType output = DataType::bfloat16;
  Exchange exchange = Exchange::plain;
  bool bias = false;
  bool addend = false;
  bool strided = false;  // whichever tensors may be
  Values values = Values::summable;
  uint64_t seed = 1;

  // Different on each rank.
  [[nodiscard]] Layer layer(int rank = 0) const;
  [[nodiscard]] reference::Exchange reference_exchange() const;
  [[nodiscard]] Array expected(int ranks = 1) const;

  [[nodiscard]] Dims output_shape() const;
  [[nodiscard]] Layout free_layout() const { return strided ? Layout::scattered : Layout::contiguous; }
};

std::ostream& operator<<(std::ostream& out, const MatmulCase& given);

Array run_native(qfuse::Context& context, const MatmulCase& given, const Layer& layer,
                 qfuse::Communicator* comm = nullptr);

}  // namespace support
