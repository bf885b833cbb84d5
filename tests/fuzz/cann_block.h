// The operators of a block, for the CANN fuzzer.
#pragma once

#include "fuzz/input.h"

namespace fuzz {

void block_operator(Input& input);

}  // namespace fuzz
