// Whether two views have memory in common. Views that only interleave, such as the halves of each row of one matrix, do
// not.
#pragma once

#include "core/view.h"

namespace qfuse {

// For views that a door has checked, so that no offset overflows. The answer is exact, unless the strides are so
// unrelated that finding it would take longer than reading both views, or than about a second; then it is true.
bool overlap(const View& a, const View& b);

// True if the two name the same elements in the same order.
inline bool same_view(const View& a, const View& b) {
  return a.data == b.data && bits_of(a.type) == bits_of(b.type) && a.shape == b.shape && has_strides(a, b.strides);
}

}  // namespace qfuse
