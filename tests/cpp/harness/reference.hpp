// The right answers for one row, and the error that the contract allows in each.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <vector>

#include "harness/call.hpp"
#include "harness/logits.hpp"
#include "harness/numbers.hpp"
#include "harness/rows.hpp"

namespace softly::test {

static_assert(std::numeric_limits<long double>::digits >= 64);

inline double working_epsilon(Dtype dtype) { return dtype == Dtype::f64 ? DBL_EPSILON : FLT_EPSILON; }
inline double smallest_working_normal(Dtype dtype) { return dtype == Dtype::f64 ? DBL_MIN : FLT_MIN; }

/// The bound's S.
inline double steps_to_sum(int64_t count) { return 16 + 2 * std::log2(double(std::max<int64_t>(count, 1))); }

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

/// The sum is compensated and only differences are scaled, so the reference errs by a few of Real's units
/// times (1 + max - z). For f64 that is about a thousandth of the bound. For the other types double is
/// enough.
template <class Real = long double>
class Reference {
 public:
  /// With `copies`, the row is that many of `row` end to end.
  Reference(const Row& row, Dtype dtype, const Options& options, int64_t copies = 1)
      : Reference(plain_row(row, dtype, options), copies) {}

  explicit Reference(const RowInput& row, int64_t copies = 1)
      : empty_is_zero_(row.empty_is_zero),
        epsilon_(working_epsilon(row.dtype)),
        smallest_normal_(smallest_working_normal(row.dtype)),
        steps_(steps_to_sum(std::ssize(row.x) * copies)) {
    Logits<Real> logits = form_logits<Real>(row);
    const Real top = logits.values.empty() ? -kInf : std::ranges::max(logits.values);
    if (logits.spoilt) {
      kind_ = Kind::holds_nan;
    } else if (std::isinf(top)) {
      kind_ = top > 0 ? Kind::holds_infinity : Kind::empty;
    } else {
      max_ = top * logits.factor;
      gaps_ = std::move(logits.values);
      for (Real& value : gaps_) value = (top - value) * logits.factor;
      sum_weights(copies);
      magnitudes_ = std::move(logits.magnitudes);
      for (size_t j = 0; j < magnitudes_.size(); ++j) {
        if (gaps_[j] <= 100) top_magnitude_ = std::max(top_magnitude_, magnitudes_[j]);
      }
    }
  }

  /// A sink's position is the one after the row's last.
  [[nodiscard, gnu::always_inline]] Expected<Real> expected(Operation operation, int64_t position) const {
    if (kind_ != Kind::ordinary) return special(operation);
    if (operation == Operation::logsumexp)
      return logarithm(max_ + log_sum_, max_ == 0, steps_ + 4 * top_magnitude_);
    const Real gap = gaps_[position];
    if (gap == kInf) return no_weight(operation);
    const Real steps =
        magnitudes_.empty() ? steps_ : steps_ + 4 * std::max(top_magnitude_, magnitudes_[position]);
    if (operation == Operation::log_softmax) return logarithm(-gap - log_sum_, gap == 0, steps);
    const Real value = weights_[position] * inverse_sum_;
    return {value, weight_error(gap, value, steps)};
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
  [[nodiscard]] double weight_error(Real gap, Real value, Real steps) const {
    return double((steps + 2 * std::min(gap, kNoWeight)) * epsilon_ * std::abs(value)) + smallest_normal_;
  }

  /// A result that is just +-log(sum) also keeps the relative accuracy of the runner-up's weight, if z is
  /// exact.
  [[nodiscard]] Expected<Real> logarithm(Real value, bool alone, Real steps) const {
    const auto tolerance = double(std::min<Real>((steps + 2 * std::abs(value)) * epsilon_, DBL_MAX));
    const bool relative = alone && magnitudes_.empty();
    return {value, relative ? std::min(tolerance, weight_error(runner_up_gap_, value, steps)) : tolerance};
  }

  Kind kind_ = Kind::ordinary;
  bool empty_is_zero_;
  double epsilon_;
  double smallest_normal_;
  double steps_;  // the bound's S

  Real max_ = 0;
  std::vector<Real> gaps_;     // max - z
  std::vector<Real> weights_;  // exp(z - max)
  std::vector<Real> magnitudes_;
  Real top_magnitude_ = 0;  // the largest among the logits within 100 of the maximum
  Real runner_up_gap_ = kNoWeight;
  Real inverse_sum_ = 0;
  Real log_sum_ = 0;
};

}  // namespace softly::test
