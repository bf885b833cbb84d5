#include "support/checks.h"

#include <cmath>

namespace support {
namespace {

using reference::Array;
using testing::AssertionFailure;
using testing::AssertionSuccess;

AssertionResult all_between(const Array& actual, const std::vector<double>& least, const std::vector<double>& most) {
  if (actual.values.size() != least.size())
    return AssertionFailure() << actual.size() << " elements, not " << least.size();
  for (size_t i = 0; i < least.size(); ++i) {
    const double value = actual.values[i];
    if (std::isnan(least[i]) ? std::isnan(value) : value >= least[i] && value <= most[i]) continue;
    return AssertionFailure() << "element " << i << " of " << least.size() << " is " << value << ", not from "
                              << least[i] << " to " << most[i];
  }
  return AssertionSuccess();
}

template <typename Map>
std::vector<double> mapped(const reference::Estimates& estimates, const Map& map) {
  std::vector<double> result(estimates.values.size());
  std::ranges::transform(estimates.values, estimates.bounds, result.begin(),
                         [&](double value, double bound) { return map(value, std::isfinite(value) ? bound : 0); });
  return result;
}

}  // namespace

AssertionResult same(const Array& actual, const std::vector<double>& expected) {
  return all_between(actual, expected, expected);
}

AssertionResult same(const Array& actual, const Array& expected) { return same(actual, expected.values); }

AssertionResult within(const Array& actual, const reference::Estimates& expected) {
  return all_between(
      actual,
      mapped(expected, [&](double value, double bound) { return reference::rounded(actual.type, value - bound); }),
      mapped(expected, [&](double value, double bound) { return reference::rounded(actual.type, value + bound); }));
}

AssertionResult quantized_from(const reference::Quantized& actual, const reference::Estimates& values) {
  const auto scales_at = [&](double side) {
    auto scales = actual.largest_in_groups(
        mapped(values, [&](double value, double bound) { return std::max(std::abs(value) + side * bound, 0.0); }));
    for (double& scale : scales) scale = actual.scale_for(scale);
    return scales;
  };
  if (auto result = all_between(actual.scales, scales_at(-1), scales_at(1)); !result) return result << " in the scales";
  reference::Estimates codes = values;
  for (int64_t i = 0; i < actual.codes.size(); ++i) {
    const double scale = actual.scale_at(i / actual.codes.columns(), i % actual.codes.columns());
    codes.values[i] = scale > 0 ? codes.values[i] / scale : 0;
    codes.bounds[i] = scale > 0 ? codes.bounds[i] / scale : 0;
  }
  return within(actual.codes, codes);
}

AssertionResult mentions(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return AssertionSuccess();
  return AssertionFailure() << '"' << text << "\" does not mention \"" << part << '"';
}

AssertionResult throws(qfuse::ErrorCode code, std::string_view part, const std::function<void()>& call) {
  try {
    call();
  } catch (const qfuse::Error& error) {
    if (error.code() == code) return mentions(error.what(), part);
    return AssertionFailure() << "error " << static_cast<int>(error.code()) << " was thrown: " << error.what();
  }
  return AssertionFailure() << "nothing was thrown about \"" << part << '"';
}

AssertionResult refuses(std::string_view part, const std::function<void()>& call) {
  return throws(qfuse::ErrorCode::invalid_argument, part, call);
}

}  // namespace support
