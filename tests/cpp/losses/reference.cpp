// The losses from their definitions, in long double, with the error bounds that docs/losses.md states.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "losses/call.hpp"

namespace softly::test {
namespace {

using Real = long double;

/// A value, and the size that its error is measured against.
struct Sized {
  Real value = 0;
  Real size = 0;

  void add(Real factor, Real term, Real term_size) {
    if (factor == 0) return;
    value += factor * term;
    size += std::abs(factor) * term_size;
  }
};

struct Distribution {
  std::vector<Real> logprob, p, gap;
  std::vector<Real> slope;        // of z against the logit
  std::vector<Real> slope_error;  // in units of epsilon
  Real logsumexp = 0;
  Real entropy = 0;
  Real allowance;         // S
  bool constant = false;  // no small change to the logits moves it

  Distribution(const LossCall& call, int64_t row) : allowance(16 + 2 * std::log2(double(call.length()))) {
    const Real temperature = call.temperature.empty() ? 1 : call.temperature[row % call.temperature.size()];
    const Real factor = (call.softcap > 0 ? 1 : std::abs(call.scale)) / temperature;
    std::vector<Real> u;
    for (const Real x : call.rows[row]) {
      const Real t = call.softcap > 0 ? (std::isinf(x) ? x : x * call.scale / call.softcap) : 0;
      const bool stays = call.softcap > 0 ? x == -kInf : std::isinf(x);
      u.push_back(stays ? x : call.softcap > 0 ? call.softcap * std::tanh(t) : call.scale < 0 ? -x : x);
      slope.push_back(call.scale / temperature / (t == 0 ? 1 : std::cosh(t) * std::cosh(t)));
      slope_error.push_back(t == 0 || std::isinf(t) ? 0 : 5 + 6 * std::abs(t));
    }
    const auto top = std::ranges::max_element(u);
    const bool has_nan = std::ranges::any_of(u, [](Real each) { return std::isnan(each); });
    if (temperature < 1e-30) {
      make_one_hot(top - u.begin(), !has_nan && *top > -kInf);
      return;
    }
    Real others = 0;
    Real largest = 0;
    for (const Real& each : u) {
      gap.push_back(each == -kInf ? kInf : (*top - each) * factor);
      if (&each != &*top) others += std::exp(-gap.back());
      if (gap.back() < 100) largest = std::max(largest, std::abs(each) * factor);
    }
    if (call.softcap > 0) allowance += 4 * largest;
    const Real log_total = has_nan || std::isinf(*top) ? kNan : std::log1p(others);
    logsumexp = has_nan ? kNan : std::isinf(*top) ? *top : *top * factor + log_total;
    for (const Real each : gap) {
      logprob.push_back(-each - log_total);
      p.push_back(std::exp(logprob.back()));
      if (p.back() != 0) entropy -= p.back() * logprob.back();
    }
  }

  void make_one_hot(int64_t first, bool valid) {
    constant = valid;
    allowance = 0;
    logsumexp = entropy = valid ? 0 : kNan;
    logprob.assign(slope.size(), valid ? -kInf : kNan);
    if (valid) logprob[first] = 0;
    for (const Real each : logprob) {
      p.push_back(std::exp(each));
      gap.push_back(-each);
    }
  }
};

class Referee {
 public:
  explicit Referee(const LossCall& call)
      : call_(call),
        epsilon_(call.dtype == Dtype::f64 ? DBL_EPSILON : FLT_EPSILON),
        least_(call.dtype == Dtype::f64 ? DBL_MIN : FLT_MIN) {}

  LossReference cross_entropy() {
    Real divisor = call_.reduction == Reduction::mean ? call_.divisor.value_or(0) : 1;
    for (const int64_t id : call_.ids) {
      if (call_.reduction == Reduction::mean && !call_.divisor && id != kIgnored) divisor += weight(id);
    }
    for (int64_t row = 0; row < call_.count(); ++row) {
      const int64_t place = call_.reduction == Reduction::none ? row : 0;
      add_loss(row, (call_.upstream.empty() ? 1 : call_.upstream[place]) / divisor);
    }
    if (call_.reduction != Reduction::none) {
      Sized total;
      for (int64_t row = 0; row < call_.count(); ++row) {
        total.value += result_.values.result[row];
        total.size += result_.bounds.result[row];
      }
      result_.values.result = {double(total.value / divisor)};
      result_.bounds.result = {double((total.size + 2 * epsilon_ * std::abs(total.value)) / divisor)};
    }
    return result_;
  }

  LossReference token_stats() {
    for (int64_t row = 0; row < call_.count(); ++row) add_stats(row);
    return result_;
  }

 private:
  [[nodiscard]] Real weight(int64_t id) const { return call_.weight.empty() ? 1 : call_.weight[id]; }

  void put(Row LossValues::* field, Real value, Real error_in_epsilons, Real more = 0) {
    const double rounded = decode(call_.working_type(), encode(call_.working_type(), double(value)));
    (result_.values.*field).push_back(std::isinf(rounded) ? rounded : double(value));
    (result_.bounds.*field).push_back(double(error_in_epsilons * epsilon_ + more));
  }

  void put_log(Row LossValues::* field, const Distribution& row, Real value) {
    put(field, value, row.allowance + 2 * std::abs(value));
  }

  void put_no_gradient() {
    for (int64_t j = 0; j < call_.length(); ++j) put(&LossValues::gradient, 0, 0);
  }

  /// Of p * level(j) + direct(j).
  void put_gradient(const Distribution& row, auto level, auto direct) {
    for (int64_t j = 0; j < call_.length(); ++j) {
      const Sized own = level(j);
      const Sized plus = direct(j);
      const Real value = (row.p[j] * own.value + plus.value) * row.slope[j];
      const Real far = row.p[j] > 0 ? 2 * row.gap[j] * row.p[j] * own.size : 0;
      const Real error = (row.allowance + row.slope_error[j]) * (row.p[j] * own.size + plus.size) + far;
      const Real rounding = format_of(call_.dtype).bytes == 2 ? spacing(call_.dtype, double(value)) / 2 : 0;
      const Real flushed = least_ * (1 + (own.size + plus.size) *
                                             std::max<Real>(std::abs(call_.scale), std::abs(row.slope[j])));
      put(&LossValues::gradient, value, error * std::abs(row.slope[j]), rounding + flushed);
    }
  }

  void add_loss(int64_t index, Real upstream) {
    const int64_t id = call_.ids[index];
    if (id == kIgnored) {
      put(&LossValues::result, 0, 0);
      return put_no_gradient();
    }
    const Distribution row(call_, index);
    std::vector<Real> target(call_.length());  // the weighted, smoothed distribution
    Real mass = 0;
    Sized loss;
    for (int64_t j = 0; j < call_.length(); ++j) {
      const Real smoothing = call_.label_smoothing;
      mass += target[j] = weight(j) * (smoothing / call_.length() + (j == id ? 1 - smoothing : 0));
      loss.add(target[j], -row.logprob[j], 1 - row.logprob[j]);
    }
    const Real reach = 1 + std::abs(row.logsumexp);
    loss.add(call_.z_loss, row.logsumexp * row.logsumexp, reach * reach);
    if (call_.weight.empty() && call_.label_smoothing == 0 && call_.z_loss == 0) {
      put_log(&LossValues::result, row, loss.value);
    } else {
      put(&LossValues::result, loss.value, row.allowance * loss.size);
    }
    Sized level;
    level.add(upstream, mass, mass);
    level.add(2 * upstream * call_.z_loss, row.logsumexp, reach);
    put_gradient(
        row, [&](int64_t /*j*/) { return level; },
        [&](int64_t j) { return Sized{-upstream * target[j], std::abs(upstream) * target[j]}; });
  }

  void add_stats(int64_t index) {
    const Distribution row(call_, index);
    const Real of_entropy = call_.entropy_upstream.empty() ? 0 : call_.entropy_upstream[index];
    const Real of_logsumexp = call_.logsumexp_upstream.empty() ? 0 : call_.logsumexp_upstream[index];
    bool live = of_entropy != 0 || of_logsumexp != 0;
    Sized level{of_logsumexp, std::abs(of_logsumexp)};
    std::vector<Sized> direct(call_.length());
    for (int64_t i = index * call_.ids_per_row(); i < (index + 1) * call_.ids_per_row(); ++i) {
      const int64_t id = call_.ids[i];
      id == kIgnored ? put(&LossValues::result, 0, 0) : put_log(&LossValues::result, row, row.logprob[id]);
      live = live || id != kIgnored;
      if (id == kIgnored || call_.upstream.empty()) continue;
      level.add(call_.upstream[i], -1, 1);
      direct[id].add(call_.upstream[i], 1, 1);
    }
    put(&LossValues::entropy, row.entropy, row.allowance * (1 + row.entropy));
    put_log(&LossValues::logsumexp, row, row.logsumexp);
    if (!live || row.constant) return put_no_gradient();
    const auto with_entropy = [&](int64_t j) {
      Sized sum = level;
      if (row.p[j] != 0) sum.add(-of_entropy, row.logprob[j] + row.entropy, 1 - row.logprob[j] + row.entropy);
      return sum;
    };
    put_gradient(row, with_entropy, [&](int64_t j) { return direct[j]; });
  }

  const LossCall& call_;
  Real epsilon_;
  Real least_;
  LossReference result_;
};

}  // namespace

LossReference loss_reference(const LossCall& call) {
  return call.stats ? Referee(call).token_stats() : Referee(call).cross_entropy();
}

}  // namespace softly::test
