// A layer through the CANN API on one rank, with both phases in every call and nothing prepared.
#pragma once

#include "layer.h"
#include "rounds.h"

namespace bench {

enum class WeightLayout { transposed, plain, nz };

// Checked. Calls are queued a thousand at a time.
Work cann_matmul(const Layer& layer, WeightLayout layout = WeightLayout::transposed);

}  // namespace bench
