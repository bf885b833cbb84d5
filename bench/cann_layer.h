// A layer through the CANN API on one rank, with both phases in every call and nothing prepared.
#pragma once

#include "layer.h"
#include "rounds.h"

namespace bench {

enum class WeightLayout { transposed, plain, nz };

// Each is checked. The first is the matmul + all-reduce, and the second QuantMatmulV5.
Work cann_matmul(const Layer& layer, WeightLayout layout = WeightLayout::transposed);
Work cann_local_matmul(const Layer& layer);
// MatmulAllReduce on the layer's values. There is one copy of the weights, and no NZ.
Work cann_bf16_matmul(const Layer& layer, WeightLayout layout);

}  // namespace bench
