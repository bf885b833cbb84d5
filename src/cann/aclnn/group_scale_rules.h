// The rules for scales that change along k: block mode's and MX mode's.
#pragma once

#include "cann/aclnn/operand_rules.h"

namespace qfuse::cann {

GroupScales check_block_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale,
                               int64_t group_size);
GroupScales check_mx_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale,
                            int64_t group_size);

}  // namespace qfuse::cann
