// Reads block and MX scales for the tiles.
//
// A tile multiplies a row's scale by a column's, in fp32. For E8M0 scales far from 1 that product can leave fp32's
// range although the term itself would not, so these functions say whether the scales are moderate. With moderate
// scales every term is exact and normal, so the slower way for the others gives the same bits.
#pragma once

#include "problem/matmul.h"

namespace qfuse::cpu {

// Into scales[group].
bool read_row_scales(const GroupScales& source, int64_t row, Range groups, float* scales);

// Into scales[group][panel_columns]. Columns that are missing get 1.
bool read_column_scales(const GroupScales& source, Range columns, Range groups, int64_t panel_columns, float* scales);

}  // namespace qfuse::cpu
