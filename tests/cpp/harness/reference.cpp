#include "reference.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "numbers.hpp"

namespace softly::test {
namespace {

constexpr int kNoWeight = 800;  // beyond this gap, a weight is far below f64's subnormal numbers

/// The logits z = factor * values, with the factor positive and left apart: a rounded product would carry
/// an error that grows with |z|, which the bound does not allow for.
struct Logits {
  Row values;
  Real factor;
};

/// Applies the options, in the contract's order.
Logits form_logits(const Row& row, Dtype dtype, const Options& options) {
  const double sign = (options.scale > 0) - (options.scale < 0);
  Logits logits{row, sign == 0 ? 1 : std::abs(options.scale)};
  for (double& value : logits.values) {
    value = decode(dtype, encode(dtype, value));
    if (std::isfinite(value)) value *= sign;
  }
  return logits;
}

}  // namespace

bool accepts(const Expected& expected, Dtype dtype, double got) {
  if (std::isnan(got)) return std::isnan(expected.value);
  if (expected.tolerance == 0) return got == expected.value;
  if (std::isinf(got)) {
    const Real overflows_from = Real{largest(dtype)} + spacing(dtype, got) / 2;
    return (got > 0 ? expected.value : -expected.value) + expected.tolerance >= overflows_from;
  }
  double tolerance = expected.tolerance;
  if (format_of(dtype).bytes == 2)
    tolerance += spacing(dtype, std::abs(double(expected.value)) + tolerance) / 2;
  return std::abs(got - expected.value) <= tolerance;
}

Reference::Reference(const Row& row, Dtype dtype, const Options& options, int64_t copies)
    : empty_is_zero_(options.empty == Empty::zero),
      epsilon_(dtype == Dtype::f64 ? DBL_EPSILON : FLT_EPSILON),
      smallest_normal_(dtype == Dtype::f64 ? DBL_MIN : FLT_MIN),
      steps_(16 + 2 * std::log2(double(std::ssize(row) * copies))) {
  const auto [values, factor] = form_logits(row, dtype, options);
  const double top = values.empty() ? -kInf : std::ranges::max(values);
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) {
    kind_ = Kind::holds_nan;
  } else if (std::isinf(top)) {
    kind_ = top > 0 ? Kind::holds_infinity : Kind::empty;
  } else {
    max_ = top * factor;
    gaps_.reserve(values.size());
    for (const double value : values) gaps_.push_back((Real{top} - value) * factor);
    sum_weights(dtype == Dtype::f64, copies);
  }
}

void Reference::sum_weights(bool precise, int64_t copies) {
  Real others = 0;  // the sum without one copy of the maximum
  Real lost = 0;
  bool met_top = false;
  weights_.reserve(gaps_.size());
  for (const Real gap : gaps_) {
    // A double has 29 bits more than the work on the narrower types, and its exponential is far quicker.
    const Real weight = gap > kNoWeight ? 0 : precise ? std::exp(-gap) : std::exp(-double(gap));
    weights_.push_back(weight);
    if (gap == 0 && !met_top) {
      met_top = true;
      continue;
    }
    runner_up_gap_ = std::min(runner_up_gap_, gap);
    const Real term = weight - lost;
    const Real sum = others + term;
    lost = (sum - others) - term;
    others = sum;
  }
  if (copies > 1) runner_up_gap_ = 0;
  others = others * copies + (copies - 1);
  inverse_sum_ = 1 / (1 + others);
  log_sum_ = std::log1p(others);
}

Expected Reference::expected(Operation operation, int64_t position) const {
  if (kind_ != Kind::ordinary) return special(operation);
  if (operation == Operation::logsumexp) return logarithm(max_ + log_sum_, max_ == 0);
  const Real gap = gaps_[position];
  if (gap == kInf) return {operation == Operation::softmax ? 0 : -kInf, 0};
  if (operation == Operation::log_softmax) return logarithm(-gap - log_sum_, gap == 0);
  const Real value = weights_[position] * inverse_sum_;
  return {value, double((steps_ + 2 * gap) * epsilon_ * value) + smallest_normal_};
}

Expected Reference::special(Operation operation) const {
  if (kind_ == Kind::holds_nan) return {kNan, 0};
  if (operation == Operation::logsumexp) return {kind_ == Kind::empty ? -kInf : kInf, 0};
  if (kind_ == Kind::holds_infinity || !empty_is_zero_) return {kNan, 0};
  return {operation == Operation::softmax ? 0 : -kInf, 0};
}

/// A result that is just +-log(sum) also keeps the relative accuracy of the runner-up's weight.
Expected Reference::logarithm(Real value, bool relative) const {
  Real tolerance = (steps_ + 2 * std::abs(value)) * epsilon_;
  if (relative) {
    const Real gap = std::min<Real>(runner_up_gap_, kNoWeight);
    tolerance = std::min(tolerance, (steps_ + 2 * gap) * epsilon_ * std::abs(value) + smallest_normal_);
  }
  return {value, double(std::min<Real>(tolerance, DBL_MAX))};
}

}  // namespace softly::test
