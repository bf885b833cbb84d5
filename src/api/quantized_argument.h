// A quantized tensor given to the native API, while it is checked.
#pragma once

#include "api/argument.h"
#include "problem/schemes.h"

namespace qfuse::api {

struct QuantizedNames {
  std::string_view whole;
  std::string_view codes;
  std::string_view scales;
  std::string_view zero_points;
};

struct QuantizedArgument {
  QuantizedArgument(Device device, const Quantized& quantized, const QuantizedNames& names, Use use = Use::input);

  [[nodiscard]] Scheme scheme() const { return {codes.type(), granularity, ceil_scales, rotated}; }
  [[nodiscard]] QuantizedMatrix matrix() const;
  [[nodiscard]] Matrix zero_point_matrix() const;
  // For an output.
  void expect_apart_from(const Argument& other) const;
  // For an output that is written a row at a time.
  void expect_tokens() const;

  std::string_view name;
  Granularity granularity;
  Argument codes;
  Argument scales;
  Argument zero_points;
  bool ceil_scales;
  bool rotated;

 private:
  void check_scales(const QuantizedNames& names, Use use) const;
  void check_zero_points(Device device, const QuantizedNames& names, Use use) const;
};

// Refuses a scheme or a shape that cannot be quantized, and else gives the shape of the scales, without padding.
Dims scales_shape(std::string_view name, const Dims& shape, Scheme scheme);
Dims padded_scales_shape(const Dims& scales_shape, Granularity granularity);

// The scales of codes that have this shape.
GroupScales group_scales(const View& scales, const Dims& shape, Granularity granularity);

// These refuse what `linear` cannot multiply. Without a scheme, x is plain bfloat16.
void expect_weight_scheme(Scheme weight);
void expect_partners(std::optional<Scheme> x, Scheme weight);

}  // namespace qfuse::api
