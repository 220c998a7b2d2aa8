// Applies softmax's scale, softcap, bias and masks to a staged tile, each in a short loop while the tile is
// in the cache: before an operation to make its logits, and after it to carry a gradient back.
#pragma once

#include <softly/detail/scale.hpp>

#include "cpu/rows/softcap.hpp"
#include "cpu/softmax/masked_tile.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class W>
class TileOptions {
 public:
  /// `spare` is a further slot, for the bias or for softcap's x.
  TileOptions(const core::RowProblem& problem, const MaskedTile<W>& tile, W* spare)
      : problem_(problem), tile_(tile), spare_(spare) {}

  /// Stages what the operations work on. With a softcap, a bias or a sink, that is the logit
  ///
  ///     z = softcap * tanh(scale * x / softcap) + bias_scale * bias
  ///
  /// Otherwise it is x times the scale's sign (detail::Scale's u), and the operation applies the rest.
  void make_logits(W* lines) const {
    if (problem_.softcap > 0) {
      apply_softcap(tile_.view(core::kInput, lines), lines);
      if (problem_.has(core::kBias)) add_bias(tile_.view(lines), false, lines);
    } else if (problem_.has(core::kBias)) {
      add_bias(tile_.view(core::kInput, lines), has_scale(), lines);
    } else if (rounds_logits(problem_) && has_scale()) {
      apply_scale(tile_.view(core::kInput, lines), lines);
    } else if (problem_.has(core::kScale) || detail::split_scale<W>(problem_.scale).sign != 1) {
      apply_sign(tile_.view(core::kInput, lines), lines);
    } else {
      tile_.gather(core::kInput, lines);
    }
    if (excludes(problem_)) tile_.exclude(lines, -kInfinity<W>);
  }

  /// The chain rule: turns an operation's results into the gradient that the pass writes. They are dz, the
  /// gradient of the logits, or for logsumexp the softmax p, of which dz = p * upstream.
  void finish_gradient(W* lines) const {
    if (!problem_.from_result()) {
      multiply(lines, [&](int64_t row) { return core::row_real(problem_, core::kUpstream, row, 1); });
    }
    if (problem_.pass == core::Pass::gradient) {
      if (problem_.softcap > 0) apply_softcap_slope(lines);
      if (has_scale()) multiply(lines, [&](int64_t row) { return scale(row); });
    }
    if (excludes(problem_)) tile_.exclude(lines, 0);
  }

 private:
  using V = Vec<W>;
  using View = typename MaskedTile<W>::View;
  using Factor = Bundle<W, 2>;
  using Factors = Bundle<W, 4>;

  /// `product`, kept finite, where `v` is finite. Infinities pass through a scale unchanged.
  SOFTLY_INLINE static V if_finite(V v, V product) {
    return magnitude(v) < kInfinity<W> ? saturate(product) : v;
  }

  /// a + b, which is infinite only where `a` or `b` is. The sum is clamped, and a tiny multiple of each
  /// brings an infinity back. Finite multiples are far below the last place of any sum but 0, and there they
  /// cancel.
  SOFTLY_INLINE static V saturating_sum(V a, V b) {
    const V trace = splat(W(sizeof(W) == 8 ? 0x1p-112 : 0x1p-56));
    return multiply_add(a, trace, multiply_add(b, trace, saturate(a + b)));
  }

  /// Whether a factor is one multiplication that neither overflows nor changes an infinity.
  [[nodiscard]] bool is_mild(core::Operand per_row, double number) const {
    return !problem_.has(per_row) && is_ordinary(number) && number <= 1;
  }

  [[nodiscard]] bool has_scale() const { return problem_.has(core::kScale) || problem_.scale != 1; }

  [[nodiscard]] double scale(int64_t row) const {
    const double scale = core::row_real(problem_, core::kScale, row, problem_.scale);
    return __builtin_isfinite(scale) ? scale : kNan<double>;
  }

  template <class ValueOf>
  void multiply(W* lines, ValueOf value_of) const {
    tile_.update(
        lines, [&](int64_t row) { return factor<W>(value_of(row)); },
        [](const Factor& by, V v) { return times(v, by); }, tile_.view(lines));
  }

  void apply_sign(View input, W* lines) const {
    tile_.update(
        lines, [&](int64_t row) { return Scalars<W, 1>{detail::split_scale<W>(scale(row)).sign}; },
        [](const Bundle<W, 1>& sign, V x) { return magnitude(x) == kInfinity<W> ? x : x * sign.at[0]; },
        input);
  }

  void apply_scale(View input, W* lines) const {
    tile_.update(
        lines, [&](int64_t row) { return factor<W>(scale(row)); },
        [](const Factor& by, V x) { return if_finite(x, times(x, by)); }, input);
  }

  void apply_softcap(View input, W* lines) const {
    const Softcap<W> softcap(problem_.softcap);
    tile_.update(lines, [&](int64_t row) { return softcap.rates(scale(row)); }, softcap, input);
  }

  void apply_softcap_slope(W* lines) const {
    const Softcap<W> softcap(problem_.softcap);
    tile_.update(
        lines, [&](int64_t row) { return softcap.rates(scale(row)); },
        [](const Factors& rates, V dz, V x) { return dz * Softcap<W>::slope(rates, x); }, tile_.view(lines),
        tile_.view(core::kSource, spare_));
  }

  void add_bias(View input, bool scales_input, W* lines) const {
    const auto bias_scale = [&](int64_t row) {
      return core::row_real(problem_, core::kBiasScale, row, problem_.bias_scale);
    };
    const bool converts = !is_worked_in<W>(problem_.array[core::kBias]);
    if (converts) tile_.convert(core::kBias, spare_, bias_scale);
    const View bias = converts ? tile_.view(spare_) : tile_.view(core::kBias, spare_);
    const auto numbers_of = [&](int64_t row) {
      return factors<W>(scales_input ? scale(row) : 1, converts ? 1 : bias_scale(row));
    };
    if ((!scales_input || is_mild(core::kScale, problem_.scale)) &&
        (converts || is_mild(core::kBiasScale, problem_.bias_scale))) {
      const auto biased = [](const Factors& by, V x, V b) {
        return saturating_sum(x * by.at[1], b * by.at[3]);
      };
      return tile_.update(lines, numbers_of, biased, input, bias);
    }
    const auto biased = [](const Factors& by, V x, V b) {
      return saturating_sum(if_finite(x, times(x, by, 0)), if_finite(b, times(b, by, 2)));
    };
    tile_.update(lines, numbers_of, biased, input, bias);
  }

  const core::RowProblem& problem_;
  const MaskedTile<W>& tile_;
  W* spare_;
};

}  // namespace softly::cpu::SOFTLY_ISA
