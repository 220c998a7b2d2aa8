// Applies the options to a staged block, each in a short loop of its own while the block is in the cache:
// before an operation to make its logits, and after it to carry a gradient back through them.
#pragma once

#include <softly/detail/scale.hpp>

#include "cpu/kernels/kept_block.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class W>
class Options {
 public:
  /// `spare` is a further staged block, for the bias or for softcap's x.
  Options(const core::Problem& problem, const KeptBlock<W>& block, W* spare)
      : problem_(problem), block_(block), spare_(spare) {}

  /// Turns x into what the operations work on: z if it is to be rounded, and else u, in the terms of Scale.
  void make_logits(W* lines) const {
    if (!rounds_logits(problem_)) {
      apply_sign(lines);
    } else if (problem_.softcap > 0) {
      apply_softcap(lines);
    } else if (problem_.has(core::kScale) || problem_.scale != 1) {
      block_.update(
          lines, [&](int64_t row) { return factor<W>(scale(row)); },
          [](V x, const Factor& scale, int64_t) { return times_if_finite(x, scale); });
    }
    if (problem_.has(core::kBias)) add_bias(lines);
    if (excludes(problem_)) block_.exclude(lines, -kInfinity<W>);
  }

  /// Turns an operation's results, which are dz, or p for logsumexp, into the pass's.
  void finish_gradient(W* lines) const {
    if (!problem_.from_result()) {
      multiply(lines, [&](int64_t row) { return core::row_real(problem_, core::kUpstream, row, 1); });
    }
    if (problem_.pass == core::Pass::gradient) {
      if (problem_.softcap > 0) apply_softcap_slope(lines);
      if (problem_.has(core::kScale) || problem_.scale != 1) {
        multiply(lines, [&](int64_t row) { return scale(row); });
      }
    }
    if (excludes(problem_)) block_.exclude(lines, 0);
  }

 private:
  using V = Vec<W>;
  using Factor = Bundle<W, 2>;

  SOFTLY_INLINE static V times_if_finite(V v, const Factor& by) {
    return magnitude(v) < kInfinity<W> ? saturate(times(v, by)) : v;
  }

  [[nodiscard]] double scale(int64_t row) const {
    const double scale = core::row_real(problem_, core::kScale, row, problem_.scale);
    return __builtin_isfinite(scale) ? scale : kNan<double>;
  }

  /// What takes x to the argument of softcap's tanh.
  [[nodiscard]] Scalars<W, 2> cap_factor(int64_t row) const {
    return factor<W>(saturate(scale(row) / problem_.softcap));
  }

  template <class ValueOf>
  void multiply(W* lines, ValueOf value_of) const {
    block_.update(
        lines, [&](int64_t row) { return factor<W>(value_of(row)); },
        [](V v, const Factor& by, int64_t) { return times(v, by); });
  }

  void apply_sign(W* lines) const {
    if (!problem_.has(core::kScale) && detail::split_scale<W>(problem_.scale).sign == 1) return;
    block_.update(
        lines, [&](int64_t row) { return Scalars<W, 1>{detail::split_scale<W>(scale(row)).sign}; },
        [](V x, const Bundle<W, 1>& sign, int64_t) {
          return magnitude(x) == kInfinity<W> ? x : x * sign.at[0];
        });
  }

  void apply_softcap(W* lines) const {
    const V cap = splat(W(problem_.softcap));
    const auto both_factors = [&](int64_t row) {
      const Scalars<W, 2> to_z = factor<W>(scale(row));
      const Scalars<W, 2> to_t = cap_factor(row);
      return Scalars<W, 4>{to_z.at[0], to_z.at[1], to_t.at[0], to_t.at[1]};
    };
    block_.update(lines, both_factors, [cap](V x, const Bundle<W, 4>& factors, int64_t) {
      const V capped = scaled_tanh(times(x, factors, 2), cap, times(x, factors, 0));
      return x == -kInfinity<W> ? x : saturate(x == kInfinity<W> ? cap : capped);
    });
  }

  void apply_softcap_slope(W* lines) const {
    block_.gather(core::kSource, spare_);
    block_.update(
        lines, [&](int64_t row) { return cap_factor(row); },
        [source = spare_](V dz, const Factor& to_t, int64_t i) {
          const V x = load(source + i, Whole{});
          return dz * (magnitude(x) == kInfinity<W> ? V{} : tanh_slope(times(x, to_t)));
        });
  }

  void add_bias(W* lines) const {
    const auto bias_scale = [&](int64_t row) {
      return core::row_real(problem_, core::kBiasScale, row, problem_.bias_scale);
    };
    const bool loads = is_worked_in<W>(problem_.array[core::kBias]);
    loads ? block_.gather(core::kBias, spare_) : block_.convert(core::kBias, spare_, bias_scale);
    const bool scales = loads && (problem_.has(core::kBiasScale) || problem_.bias_scale != 1);
    block_.update(
        lines, [&](int64_t row) { return factor<W>(bias_scale(row)); },
        [scales, biases = spare_](V z, const Factor& by, int64_t i) {
          V bias = load(biases + i, Whole{});
          if (scales) bias = times_if_finite(bias, by);
          // A NaN is in the sum whichever way this goes.
          return larger(magnitude(z), magnitude(bias)) < kInfinity<W> ? saturate(z + bias) : z + bias;
        });
  }

  const core::Problem& problem_;
  const KeptBlock<W>& block_;
  W* spare_;
};

}  // namespace softly::cpu::SOFTLY_ISA
