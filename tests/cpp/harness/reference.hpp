// The right answers for one row, and the error that the contract allows in each.
#pragma once

#include <limits>
#include <vector>

#include "call.hpp"
#include "rows.hpp"

namespace softly::test {

/// The sum is compensated and only differences are scaled, so the reference errs by a few of this type's
/// units times (1 + max - z): about a thousandth of the bound for f64.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

struct Expected {
  Real value;
  double tolerance;  // before a 16-bit result is rounded; 0 for what must be exact
};

/// Whether `got` is a right result of type `dtype`.
bool accepts(const Expected& expected, Dtype dtype, double got);

class Reference {
 public:
  /// With `copies`, the row is that many of `row` end to end.
  Reference(const Row& row, Dtype dtype, const Options& options, int64_t copies = 1);

  [[nodiscard]] Expected expected(Operation operation, int64_t position) const;

 private:
  enum class Kind : uint8_t { ordinary, holds_nan, holds_infinity, empty };

  void sum_weights(bool precise, int64_t copies);
  [[nodiscard]] Expected special(Operation operation) const;
  [[nodiscard]] Expected logarithm(Real value, bool relative) const;

  Kind kind_ = Kind::ordinary;
  bool empty_is_zero_;
  double epsilon_;
  double smallest_normal_;
  double steps_;  // the bound's S

  Real max_ = 0;
  std::vector<Real> gaps_;     // max - z
  std::vector<Real> weights_;  // exp(z - max)
  Real runner_up_gap_ = kInf;
  Real inverse_sum_ = 0;
  Real log_sum_ = 0;
};

}  // namespace softly::test
