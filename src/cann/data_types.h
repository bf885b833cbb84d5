#pragma once

#include <optional>

#include "acl/acl_base.h"
#include "core/data_type.h"

namespace qfuse::cann {

// Nothing for a type that no operator takes.
std::optional<DataType> data_type_of(aclDataType type);

// Its name, or else its number.
std::string name_of(aclDataType type);

}  // namespace qfuse::cann
