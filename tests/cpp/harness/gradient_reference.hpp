// The right gradients of one row, from the values as they are stored, and the error allowed in each.
#pragma once

#include "harness/reference.hpp"

namespace softly::test {

/// Each tolerance follows the magnitudes that are added, since the terms of a gradient may cancel.
template <class Real = long double>
class GradientReference {
 public:
  /// For logsumexp, `dy` has one element and `y` is not used. The arguments must outlive this.
  GradientReference(Operation operation, const RowInput& row, const Reference<Real>& forward, const Row& y,
                    const Row& dy)
      : operation_(operation),
        row_(row),
        forward_(forward),
        y_(y),
        dy_(dy),
        epsilon_(working_epsilon(row.dtype)),
        smallest_normal_(smallest_working_normal(row.dtype)),
        steps_(steps_to_sum(std::ssize(row.x))) {
    if (operation == Operation::logsumexp) {
      total_ = -dy[0];
      return;
    }
    double flushable = 0;  // a term is lost if it, or its y, is subnormal
    for (size_t j = 0; j < y.size(); ++j) {
      if (!row.keeps(j)) continue;
      const Real term = operation == Operation::softmax ? Real{y[j]} * dy[j] : dy[j];
      total_ += term;
      magnitude_ += double(std::abs(term));
      flushable += 1 + std::abs(dy[j]);
    }
    total_error_ = steps_ * epsilon_ * magnitude_ + flushable * smallest_normal_;
  }

  /// The gradient of z, which is that of the bias before `bias_scale`.
  [[nodiscard]] Expected<Real> of_logit(size_t position) const {
    if (!row_.keeps(position)) return {0, 0};
    if (operation_ == Operation::logsumexp) return share_of_total(position);
    const double y = y_[position];
    const double dy = dy_[position];
    const double flushed = smallest_normal_ * (1 + std::abs(dy) + magnitude_);
    const double own_error = steps_ * epsilon_ * std::abs(dy);
    if (operation_ == Operation::softmax)
      return {y * (dy - total_), y * (own_error + total_error_) + flushed};
    if (y == -kInf) return {dy - 0 * total_, own_error + flushed};
    const Real weight = std::exp(Real{y});
    return {
        dy - weight * total_,
        own_error + double(weight) * (total_error_ + 2 * (std::abs(y) * epsilon_) * magnitude_) + flushed};
  }

  /// `dz` is of_logit(position).
  [[nodiscard]] Expected<Real> of_x(size_t position, const Expected<Real>& dz) const {
    if (!row_.keeps(position)) return {0, 0};
    Real slope = 1;
    double slope_error = 2 * epsilon_;  // the scale and the product are rounded
    if (row_.softcap > 0) {
      const double x = row_.x[position];
      if (std::isinf(x)) return {0 * dz.value, 0};
      const Real capped = std::tanh(Real{x} * row_.scale / row_.softcap);
      slope = 1 - capped * capped;
      slope_error = 8 * epsilon_;
    }
    return {dz.value * row_.scale * slope,
            double(dz.tolerance * (slope + slope_error) + std::abs(dz.value) * slope_error) *
                    std::abs(row_.scale) +
                smallest_normal_};
  }

  [[nodiscard]] Expected<Real> of_sink() const {
    return row_.sink == -kInf ? Expected<Real>{0 * total_, 0} : share_of_total(row_.x.size());
  }

 private:
  [[nodiscard]] Expected<Real> share_of_total(size_t position) const {
    const Expected<Real> share = forward_.expected(Operation::softmax, int64_t(position));
    const Real value = -share.value * total_;
    return {value, double(share.tolerance * std::abs(total_) + share.value * total_error_ +
                          epsilon_ * std::abs(value)) +
                       smallest_normal_};
  }

  Operation operation_;
  const RowInput& row_;
  const Reference<Real>& forward_;
  const Row& y_;
  const Row& dy_;
  double epsilon_;
  double smallest_normal_;
  double steps_;

  Real total_ = 0;        // for logsumexp, minus its result's gradient
  double magnitude_ = 0;  // the sum of the sizes of the total's terms
  double total_error_ = 0;
};

/// An element of the gradient of a bias or a sink, which adds up all that it was broadcast to.
template <class Real>
class GradientSum {
 public:
  void add(const Expected<Real>& term, double factor) {
    value_ += term.value * factor;
    magnitude_ += double(std::abs(term.value * factor));
    inherited_ += term.tolerance * std::abs(factor);
    ++count_;
  }

  /// The sum is made in `input`'s working type and stored as `stored`.
  [[nodiscard]] Expected<Real> expected(Dtype input, Dtype stored) const {
    if (inherited_ == 0 && magnitude_ == 0) return {value_, 0};
    const double narrowing =
        input == Dtype::f64 && stored == Dtype::f32 ? FLT_EPSILON / 2 * magnitude_ + FLT_MIN : 0;
    const double steps = count_ == 1 ? 2 : steps_to_sum(count_);
    return {value_, inherited_ + steps * working_epsilon(input) * magnitude_ + narrowing +
                        double(count_) * smallest_working_normal(input)};
  }

 private:
  Real value_ = 0;
  double magnitude_ = 0;
  double inherited_ = 0;
  int64_t count_ = 0;
};

}  // namespace softly::test
