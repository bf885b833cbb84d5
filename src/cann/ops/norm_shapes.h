// Checks a norm's tensors against its input and gamma, and sees each as rows and columns.
#pragma once

#include "cann/aclnn/argument.h"

namespace qfuse::cann {

class NormShapes {
 public:
  // Gamma has the input's last sizes. With `may_be_row` it may also be (1, the last size).
  NormShapes(const Argument& x, const Argument& gamma, bool may_be_row = false) : x_(x), gamma_(gamma) {
    x.expect_rank(1, kMaxRank);
    if (may_be_row && gamma.shape() == Dims{1, x.shape().back()}) return;
    gamma.expect_rank(1, x.rank(), ", no more than the input");
    gamma.expect_shape({last_of(x.shape(), gamma.rank())}, ", the end of the input's");
    axes_ = gamma.rank();
  }

  [[nodiscard]] const Argument& x() const { return x_; }
  [[nodiscard]] const Argument& gamma() const { return gamma_; }
  [[nodiscard]] DataType type() const { return x_.type(); }
  [[nodiscard]] Dims row_shape() const { return first_of(x_.shape(), x_.rank() - axes_); }
  [[nodiscard]] int64_t rows() const { return product_of(row_shape()); }
  [[nodiscard]] int64_t width() const { return gamma_.elements(); }

  [[nodiscard]] Matrix like_x(const Argument& argument) const {
    return shaped(argument, {x_.shape()}, ", as the input has");
  }
  [[nodiscard]] Matrix like_gamma(const Argument& argument) const {
    return shaped(argument, {gamma_.shape()}, ", as gamma has");
  }
  [[nodiscard]] Matrix like_either(const Argument& argument) const {
    return shaped(argument, {gamma_.shape(), x_.shape()}, ", as gamma or the input has");
  }
  // One value for each row, in as many dimensions as the input has.
  [[nodiscard]] Matrix statistic(const Argument& argument) const {
    Dims shape = row_shape();
    while (shape.size() < x_.rank()) shape.push_back(1);
    return shaped(argument, {shape}, ", the input's with ones for the normalized sizes");
  }

 private:
  [[nodiscard]] Matrix shaped(const Argument& argument, Shapes allowed, std::string_view reason) const {
    argument.expect_shape(allowed, reason);
    return argument.matrix(axes_);
  }

  Argument x_;
  Argument gamma_;
  int axes_ = 1;
};

}  // namespace qfuse::cann
