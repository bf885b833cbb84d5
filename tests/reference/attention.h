// Softmax attention in double precision, a query at a time.
#pragma once

#include "reference/array.h"

namespace reference {

struct Attention {
  Array queries;  // (sequences, tokens, heads, size)
  Array keys;     // (sequences, key heads, positions, size)
  Array values;
  Array visible;  // (sequences, tokens, positions); 0 or 1
  double scale;
  double cap;  // 0 for none
};

// Of the queries' shape. A token that sees nothing gets zeros.
Estimates attend(const Attention& given);

}  // namespace reference
