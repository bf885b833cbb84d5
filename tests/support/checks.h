// Comparisons, element by element. A NaN equals any NaN, and a zero's sign is free.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "qfuse/error.h"
#include "reference/quantized.h"

namespace support {

using testing::AssertionResult;

AssertionResult same(const reference::Array& actual, const std::vector<double>& expected);
AssertionResult same(const reference::Array& actual, const reference::Array& expected);

// Each element is what some value within the bound rounds to.
AssertionResult within(const reference::Array& actual, const reference::Estimates& expected);

// The scales and the codes are what quantizing some values within the bounds gives.
AssertionResult quantized_from(const reference::Quantized& actual, const reference::Estimates& values);

AssertionResult mentions(std::string_view text, std::string_view part);

AssertionResult throws(qfuse::ErrorCode code, std::string_view part, const std::function<void()>& call);
AssertionResult refuses(std::string_view part, const std::function<void()>& call);

}  // namespace support
