// The rules for scales that change along k: block mode's and MX mode's.
#pragma once

#include "cann/aclnn/operand_rules.h"

namespace qfuse::cann {

void check_block_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale,
                        int64_t group_size, ProductProblem& product);
void check_mx_scales(const Operands& operands, const Argument& x1_scale, const Argument& x2_scale, int64_t group_size,
                     ProductProblem& product);

}  // namespace qfuse::cann
