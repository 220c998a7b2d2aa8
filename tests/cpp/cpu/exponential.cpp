// The error of each instruction set's exponential, over its whole range.
//
// With a scale of ln 2, an element t beside a maximum of 0 has the weight 2^t, and its result over the
// maximum's is that weight with one more rounding.
#include <limits>
#include <numbers>

#include "harness/conformance.hpp"

namespace softly::test {
namespace {

constexpr int64_t kLength = 64;  // few enough for one piece on every instruction set

/// From 0 to past where 2^t underflows: evenly in t, evenly in t's bits, and around each half step, where the
/// reduction of the argument jumps.
template <class Real>
std::vector<Real> arguments() {
  using Limits = std::numeric_limits<Real>;
  using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  constexpr int kEach = 1 << 19;
  constexpr Real kDepth = Limits::digits - Limits::min_exponent + 8;
  std::vector<Real> all{-Limits::infinity(), Limits::lowest(), -Limits::denorm_min(), Real(-1e30)};
  for (int i = 0; i < kEach; ++i) {
    all.push_back(Real(-kDepth * std::fmod(i * std::numbers::phi, 1)));
    all.push_back(-std::bit_cast<Real>(Word(std::bit_cast<Word>(kDepth) / kEach * i)));
  }
  for (int halves = 0; halves < 2 * kDepth; ++halves) {
    const Real t = Real(-0.5) * Real(halves);
    all.insert(all.end(), {std::nextafter(t, -kDepth), t, std::nextafter(t, Real(0))});
  }
  return all;
}

template <class Real>
void expect_error_within(long double bound) {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> x;
  for (const Real t : arguments<Real>()) {
    if (x.size() % kLength == 0) x.push_back(0);
    x.push_back(t);
  }
  const int64_t rows = (std::ssize(x) + kLength - 1) / kLength;
  x.resize(rows * kLength);
  std::vector<Real> y(x.size());
  softmax(view(x.data(), {rows, kLength}), view(y.data(), {rows, kLength}), {.scale = std::numbers::ln2});

  for (size_t i = 0; i < x.size(); ++i) {
    using Wide = std::conditional_t<sizeof(Real) == 8, long double, double>;
    const Wide exact = std::exp2(Wide{x[i]}) * y[i / kLength * kLength];
    const long double flushed = exact < 2 * Wide{Limits::min()} ? Limits::min() : 0;
    ASSERT_LE(std::abs(y[i] - exact), (bound + 0.5) * Limits::epsilon() * exact + flushed)
        << "at t = " << x[i];
  }
}

class CpuExponential : public OnBackend {};

TEST_P(CpuExponential, ErrsByAtMostTwoEpsilonsInF32) { expect_error_within<float>(2); }
TEST_P(CpuExponential, ErrsByAtMostTwoAndAHalfEpsilonsInF64) { expect_error_within<double>(2.5); }

SOFTLY_INSTANTIATE(any, CpuExponential, cpu_settings(Dtype::f32));

}  // namespace
}  // namespace softly::test
