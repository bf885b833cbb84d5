// Rules that several matmuls have in common: the layouts of x2, and groupSize.
#pragma once

#include "cann/aclnn/argument.h"
#include "problem/matmul.h"

namespace qfuse::cann {

// `view` is x2 as (batch, k, n). Gives its first matrix; in NZ format, `view` gets the strides between the others.
Weights checked_layout(const Argument& x2, View& view);

// One 16-bit field of groupSize.
struct GroupAxis {
  std::string_view field;
  int64_t wanted;
  int64_t dimension;
  int64_t scales;
};

// The axes are in the order of their fields: k, n, rows.
void check_group_size(int64_t given, std::string_view mode, const std::array<GroupAxis, 3>& axes);

// A tensor of one element, or of `count`, as a row of `count`.
inline View as_row_of(const Argument& argument, int64_t count) {
  return argument.elements() == count ? argument.view() : broadcast(argument.view(), count);
}

}  // namespace qfuse::cann
