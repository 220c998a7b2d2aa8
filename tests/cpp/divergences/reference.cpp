// The divergences in long double, and the error bounds that the manual states for them.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "divergences/call.hpp"
#include "harness/numbers.hpp"

namespace softly::test {
namespace {

using Real = long double;

/// One side of a row.
struct Distribution {
  std::vector<Real> log;    // of each probability
  std::vector<Real> depth;  // below the maximum, or 0 for a masked class
  std::vector<Real> slope;  // of z / temperature
  Real rounded = 0;         // the largest magnitude that a scale or a cap has rounded
  bool is_valid = true;

  Distribution(const DivergenceCall& call, int side, int64_t row, Real temperature) {
    const Real scale = side == 0 ? call.options.p_scale : call.options.q_scale;
    const Real cap = side == 0 ? call.options.p_softcap : call.options.q_softcap;
    for (int64_t i = 0; i < call.geometry.length; ++i) {
      Real z =
          scale * decode(call.dtype, encode(call.dtype, call.logits[side][row * call.geometry.length + i]));
      const bool caps = cap > 0 && z != -HUGE_VALL;
      slope.push_back(scale / temperature / (caps ? std::pow(std::cosh(z / cap), 2) : 1));
      if (caps) z = cap * std::tanh(z / cap);
      if ((caps || scale != 1) && std::isfinite(z)) rounded = std::max(rounded, std::abs(z) / temperature);
      is_valid &= z < HUGE_VALL;
      log.push_back(z);
    }
    const Real max = std::ranges::max(log);
    is_valid &= max > -HUGE_VALL;
    Real sum = 0;
    for (Real& z : log) {
      z = (z - max) / temperature;
      depth.push_back(std::isfinite(z) ? -z : 0);
      sum += std::exp(z);
    }
    for (Real& z : log) z -= std::log(sum);
  }
};

/// A class's term of KL(A, B) from the two logarithms. It is never negative, and the terms' sum is KL.
Real term(Real a, Real b) {
  if (a == -HUGE_VALL) return std::exp(b);
  if (b == -HUGE_VALL) return HUGE_VALL;
  return std::abs(b - a) < 1 ? std::exp(a) * (std::expm1(b - a) - (b - a))
                             : std::exp(b) - std::exp(a) * (1 + b - a);
}

/// log(beta * exp(a) + (1 - beta) * exp(b)).
Real mixture(Real a, Real b, Real beta) {
  if (a == b) return a;
  return a > b ? a + std::log1p((1 - beta) * std::expm1(b - a)) : b + std::log1p(beta * std::expm1(a - b));
}

/// Appends a counted row's results, for an upstream gradient of `upstream`.
void add_row(const DivergenceCall& call, int64_t row, Real upstream, DivergenceResults& exact,
             DivergenceResults& bounds) {
  const Real temperature = call.temperatures.empty() ? 1 : call.temperatures[row];
  const std::array sides{Distribution(call, 0, row, temperature), Distribution(call, 1, row, temperature)};
  const bool is_js = call.kind == Divergence::js;
  const bool is_valid = sides[0].is_valid && sides[1].is_valid && temperature >= 1e-30 && temperature <= 1e30;
  const Real beta = call.options.beta;
  const std::array<Real, 2> share{is_js ? beta : 1, is_js ? 1 - beta : 0};
  const int64_t length = call.geometry.length;

  // Each side is compared with the mixture, or for KL with q.
  std::vector<Real> other = sides[1].log;
  std::array<Real, 2> kl{};
  for (int64_t i = 0; i < length; ++i) {
    if (is_js) other[i] = mixture(sides[0].log[i], other[i], beta);
    for (int side = 0; side < 2; ++side) kl[side] += term(sides[side].log[i], other[i]);
  }
  const Real value = is_valid ? share[0] * kl[0] + share[1] * kl[1] : NAN;
  const Real epsilon = call.dtype == Dtype::f64 ? 0x1p-52 : 0x1p-23;
  const Real steps = 16 + 2 * std::log2(Real(length)) + 4 * std::max(sides[0].rounded, sides[1].rounded);
  exact.values.push_back(double(value));
  bounds.values.push_back(double(steps * epsilon * (value + std::sqrt(value) + steps * epsilon) /
                                 (is_js ? 4 * beta * (1 - beta) : 1)));

  for (int side = 0; side < 2; ++side) {
    for (int64_t i = 0; i < length; ++i) {
      const Real own = std::exp(sides[side].log[i]);
      const Real over = sides[side].log[i] > -HUGE_VALL ? sides[side].log[i] - other[i] : 0;
      Real gradient = share[side] * own * (over - kl[side]);
      Real size = share[side] * own * (1 + std::abs(over) + kl[side]);
      Real depth = sides[side].depth[i];
      if (!is_js && side == 1) {
        gradient = own - std::exp(sides[0].log[i]);
        size = own + std::exp(sides[0].log[i]);
        depth = (depth * own + sides[0].depth[i] * (size - own)) / std::max(size, LDBL_MIN);
      }
      if (!is_valid || (!is_js && side == 0 && std::isinf(value))) gradient = NAN;
      const Real chain = upstream * sides[side].slope[i];
      const Real flushed = (call.dtype == Dtype::f64 ? DBL_MIN : FLT_MIN) *
                           (1 + std::abs(chain) * (1 + std::abs(over) + kl[0]));
      exact.gradients[side].push_back(double(gradient * chain));
      bounds.gradients[side].push_back(double((steps + 2 * depth) * epsilon * size * std::abs(chain) +
                                              (std::isinf(flushed) ? FLT_MIN : flushed)) +
                                       spacing(call.dtype, double(gradient * chain)) / 2);
    }
  }
}

}  // namespace

std::pair<DivergenceResults, DivergenceResults> exact_results(const DivergenceCall& call) {
  const auto counts = [&](int64_t row) { return call.counted.empty() || call.counted[row] != 0; };
  double divisor = call.options.reduction == Reduction::mean ? 0 : 1;
  for (int64_t row = 0; row < call.rows() && call.options.reduction == Reduction::mean; ++row)
    divisor += int{counts(row)};

  DivergenceResults exact;
  DivergenceResults bounds;
  for (int64_t row = 0; row < call.rows(); ++row) {
    if (counts(row))
      add_row(call, row, (call.upstreams.empty() ? 1 : call.upstreams[row]) / divisor, exact, bounds);
    for (DivergenceResults* results : {&exact, &bounds}) {
      results->values.resize(row + 1);
      for (auto& gradient : results->gradients) gradient.resize((row + 1) * call.geometry.length);
    }
  }
  if (call.options.reduction != Reduction::none) {
    for (DivergenceResults* results : {&exact, &bounds})
      results->values = {std::reduce(results->values.begin(), results->values.end()) / divisor};
  }
  return {exact, bounds};
}

}  // namespace softly::test
