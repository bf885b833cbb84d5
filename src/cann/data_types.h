#pragma once

#include <optional>

#include "acl/acl_base.h"
#include "core/data_type.h"

namespace qfuse::cann {

// Nothing for a type that no operator takes.
std::optional<DataType> data_type_of(aclDataType type);
aclDataType code_of(DataType type);

// Types as CANN spells them. One that it does not know is shown by its number.
std::string name_of(aclDataType type);
std::string_view name_of(DataType type);
std::string names_of(std::span<const DataType> types);

}  // namespace qfuse::cann
