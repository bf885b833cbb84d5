// Rules for the codes that the quantizers write, alone or behind a norm.
#pragma once

#include "cann/aclnn/operator.h"

namespace qfuse::cann {

inline constexpr TypeSet kByteCodes = kFloat8Types | DataType::int8;
inline constexpr std::string_view kAsAsked = ", which the call asks for";

// For an option whose value is an aclDataType.
DataType type_named_by(std::string_view name, int64_t code, TypeSet allowed);

// An output of 8-bit codes, of the type that dstType names if the call has one. INT32 holds INT4 codes.
Argument checked_codes(const Given& given, std::string_view name, std::optional<int64_t> dst_type = {});

// The vendor's symmetric scales for a type, as yet without a place.
DynamicScales symmetric_scales(DataType codes);

struct MxOptions {
  std::string round_mode;
  int64_t dst_type;
  int64_t scale_alg;
};

// For yOut and mxscaleOut, along the last axis of x.
RowOutput check_mx_output(const Given& given, const Argument& x, const MxOptions& options);

}  // namespace qfuse::cann
