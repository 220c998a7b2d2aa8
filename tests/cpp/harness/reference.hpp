// The right answers for one row, and the error that the contract allows in each.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <vector>

#include "call.hpp"
#include "numbers.hpp"
#include "rows.hpp"

namespace softly::test {

static_assert(std::numeric_limits<long double>::digits >= 64);

template <class Real = long double>
struct Expected {
  Real value;
  double tolerance;  // before a 16-bit result is rounded; 0 for what must be exact

  /// Whether `got` is a right result of type `dtype`.
  [[nodiscard, gnu::always_inline]] bool accepts(Dtype dtype, double got) const {
    if (std::isnan(got)) return std::isnan(value);
    if (tolerance == 0) return got == value;
    if (std::isinf(got)) {
      const Real overflows_from = Real{largest(dtype)} + spacing(dtype, got) / 2;
      return (got > 0 ? value : -value) + tolerance >= overflows_from;
    }
    const double rounding =
        format_of(dtype).bytes == 2 ? spacing(dtype, std::abs(double(value)) + tolerance) / 2 : 0;
    return std::abs(got - value) <= tolerance + rounding;
  }
};

/// The logits z = factor * values, with the factor positive and left apart: a rounded product would carry
/// an error that grows with |z|, which the bound does not allow for.
struct Logits {
  Row values;
  double factor;
};

/// Rounds a row to its type and applies the options, in the contract's order.
inline Logits form_logits(const Row& row, Dtype dtype, const Options& options) {
  const double sign = (options.scale > 0) - (options.scale < 0);
  Logits logits{row, sign == 0 ? 1 : std::abs(options.scale)};
  with_type(dtype, [&]<Dtype kType> {
    for (double& value : logits.values) {
      value = decode(kType, encode(kType, value));
      if (std::isfinite(value)) value *= sign;
    }
  });
  return logits;
}

/// The sum is compensated and only differences are scaled, so the reference errs by a few of Real's units
/// times (1 + max - z). For f64 that is about a thousandth of the bound. For the other types double is
/// enough.
template <class Real = long double>
class Reference {
 public:
  /// With `copies`, the row is that many of `row` end to end.
  Reference(const Row& row, Dtype dtype, const Options& options, int64_t copies = 1)
      : empty_is_zero_(options.empty == Empty::zero),
        epsilon_(dtype == Dtype::f64 ? DBL_EPSILON : FLT_EPSILON),
        smallest_normal_(dtype == Dtype::f64 ? DBL_MIN : FLT_MIN),
        steps_(16 + 2 * std::log2(double(std::ssize(row) * copies))) {
    const Logits logits = form_logits(row, dtype, options);
    const double top = row.empty() ? -kInf : std::ranges::max(logits.values);
    if (std::ranges::any_of(logits.values, [](double value) { return std::isnan(value); })) {
      kind_ = Kind::holds_nan;
    } else if (std::isinf(top)) {
      kind_ = top > 0 ? Kind::holds_infinity : Kind::empty;
    } else {
      max_ = Real{top} * logits.factor;
      gaps_.reserve(row.size());
      for (const double value : logits.values) gaps_.push_back((Real{top} - value) * logits.factor);
      sum_weights(copies);
    }
  }

  [[nodiscard, gnu::always_inline]] Expected<Real> expected(Operation operation, int64_t position) const {
    if (kind_ != Kind::ordinary) return special(operation);
    if (operation == Operation::logsumexp) return logarithm(max_ + log_sum_, max_ == 0);
    const Real gap = gaps_[position];
    if (gap == kInf) return no_weight(operation);
    if (operation == Operation::log_softmax) return logarithm(-gap - log_sum_, gap == 0);
    const Real value = weights_[position] * inverse_sum_;
    return {value, weight_error(gap, value)};
  }

 private:
  enum class Kind : uint8_t { ordinary, holds_nan, holds_infinity, empty };

  static constexpr Real kNoWeight = 800;  // beyond this gap, a weight is far below f64's subnormal numbers

  void sum_weights(int64_t copies) {
    Real others = 0;  // the sum without one copy of the maximum
    Real lost = 0;
    bool met_top = false;
    weights_.reserve(gaps_.size());
    for (const Real gap : gaps_) {
      weights_.push_back(gap > kNoWeight ? 0 : std::exp(-gap));
      if (gap == 0 && !met_top) {
        met_top = true;
        continue;
      }
      runner_up_gap_ = std::min(runner_up_gap_, gap);
      const Real term = weights_.back() - lost;
      const Real sum = others + term;
      lost = (sum - others) - term;
      others = sum;
    }
    if (copies > 1) runner_up_gap_ = 0;
    others = others * Real(copies) + Real(copies - 1);
    inverse_sum_ = 1 / (1 + others);
    log_sum_ = std::log1p(others);
  }

  static Expected<Real> no_weight(Operation operation) {
    return {operation == Operation::softmax ? 0 : -kInf, 0};
  }

  [[nodiscard]] Expected<Real> special(Operation operation) const {
    if (kind_ == Kind::holds_nan) return {kNan, 0};
    if (operation == Operation::logsumexp) return {kind_ == Kind::empty ? -kInf : kInf, 0};
    return kind_ == Kind::empty && empty_is_zero_ ? no_weight(operation) : Expected<Real>{kNan, 0};
  }

  /// The error allowed in a value that is proportional to exp(-gap).
  [[nodiscard]] double weight_error(Real gap, Real value) const {
    return double((steps_ + 2 * std::min(gap, kNoWeight)) * epsilon_ * std::abs(value)) + smallest_normal_;
  }

  /// A result that is just +-log(sum) also keeps the relative accuracy of the runner-up's weight.
  [[nodiscard]] Expected<Real> logarithm(Real value, bool relative) const {
    const auto tolerance = double(std::min<Real>((steps_ + 2 * std::abs(value)) * epsilon_, DBL_MAX));
    return {value, relative ? std::min(tolerance, weight_error(runner_up_gap_, value)) : tolerance};
  }

  Kind kind_ = Kind::ordinary;
  bool empty_is_zero_;
  double epsilon_;
  double smallest_normal_;
  double steps_;  // the bound's S

  Real max_ = 0;
  std::vector<Real> gaps_;     // max - z
  std::vector<Real> weights_;  // exp(z - max)
  Real runner_up_gap_ = kNoWeight;
  Real inverse_sum_ = 0;
  Real log_sum_ = 0;
};

}  // namespace softly::test
