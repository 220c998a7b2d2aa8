// The formulas of both divergences, for one class and for one state. The CPU runs them on vectors, and CUDA
// on numbers.
//
// Rows that nearly agree have a divergence of the second order in their differences, in which the usual terms
// P log(P / Q) cancel. So with r = log(Q / P), each class adds a term that is never negative:
//
//   KL   P (e^r - 1 - r) = Q - P - P r
//   JS   beta P log(P / M) + (1 - beta) Q log(Q / M)
//
// Near r = 0 it is P r^2 times a Taylor series. An error in the normalisers moves their sum only by its
// square.
#pragma once

#include <cfloat>

#include "core/divergences/problem.hpp"

namespace softly::core::divergence {

template <class V>
struct alignas(sizeof(V) < 8 ? 8 : sizeof(V)) State {
  V at[kStateLength];
};

/// What all rows of a call share.
template <class W, bool Js>
struct Constants {
  /// Enough for the working type while |r| < 1/2. JS's series converges only up to pi.
  static constexpr int kTerms = sizeof(W) == 4 ? (Js ? 7 : 6) : (Js ? 17 : 13);

  W share[2];  // beta and 1 - beta
  W series[kTerms];

  /// With f the term over P, KL has f' = e^r - 1. JS has f' = (1 - beta) e^r g, where g' is the logistic
  /// function s with s(0) = beta and s' = s^2 - s.
  SOFTLY_INLINE explicit Constants(double beta) : share{W(beta), W(1 - beta)} {
    double s[kTerms + 1] = {beta};
    double exponential[kTerms + 1] = {1};
    for (int k = 0; k < kTerms; ++k) {
      double square = 0;
      double product = 0;
      for (int i = 0; i <= k; ++i) {
        square += s[i] * s[k - i];
        product += s[i] / (i + 1) * exponential[k - i];
      }
      s[k + 1] = (square - s[k]) / (k + 1);
      exponential[k + 1] = exponential[k] / (k + 1);
      series[k] = W((Js ? (1 - beta) * product : exponential[k + 1]) / (k + 2));
    }
  }
};

/// `Math` has the types W and V, and of(W), fma(), larger(), magnitude(), exp2() up to 0, and log2() of a
/// normal number.
template <class Math, bool Js>
class Arithmetic {
 public:
  using W = typename Math::W;
  using V = typename Math::V;
  using State = divergence::State<V>;

  static constexpr W kInfinity = W(__builtin_inff());
  static constexpr W kNan = W(__builtin_nanf(""));
  static constexpr W kLn2 = W(0.6931471805599453);

  /// The numbers that turn logits into probabilities. `level` is -log2 of a side's sum.
  struct Ending {
    V origin[2];
    V level[2];
  };

  /// All that a row's gradient needs beside its logits.
  struct Gradient {
    Ending ending;
    V mean;
    V factor;
  };

  /// `inverse` is 1 / temperature.
  SOFTLY_INLINE Arithmetic(const Constants<W, Js>& constants, V inverse)
      : constants_(constants), rate_(inverse * W{2}), rate2_(inverse * W(2 * 1.4426950408889634)) {}

  /// It names each field, or GCC would clear a state of vectors with a slow string instruction.
  static SOFTLY_INLINE State of_normalisers(V max_p, V max_q, V sum_p, V sum_q) {
    return {{max_p, max_q, sum_p, sum_q, Math::of(0), Math::of(0), Math::of(0), Math::of(0)}};
  }

  static SOFTLY_INLINE State empty() {
    return of_normalisers(Math::of(-kInfinity), Math::of(-kInfinity), Math::of(0), Math::of(0));
  }

  /// A gap is (logit - max) / 2. It cannot overflow, so it is -inf only for a masked class.
  static SOFTLY_INLINE V origin(V max) {
    return Math::larger(Math::of(W(sizeof(W) == 4 ? -FLT_MAX : -DBL_MAX)), max) * W(-0.5);
  }
  static SOFTLY_INLINE V gap(V logit, V origin) { return Math::fma(logit, Math::of(0.5), origin); }
  [[nodiscard]] SOFTLY_INLINE V weight(V gap) const { return Math::exp2(gap * rate2_); }

  static SOFTLY_INLINE Ending ending(const State& state) {
    return {{origin(state.at[kMax]), origin(state.at[kMax + 1])}, {-log2_sum(state, 0), -log2_sum(state, 1)}};
  }

  /// q's gap less p's. It is -inf just where q masks a class that p does not.
  static SOFTLY_INLINE V difference(V p, V q, const Ending& ending) {
    return gap(q, ending.origin[1]) - gap(p, ending.origin[0]);
  }

  /// r, from a difference or from the mean of some.
  [[nodiscard]] SOFTLY_INLINE V ratio(V difference, const Ending& ending) const {
    return Math::fma(difference, rate_, (ending.level[1] - ending.level[0]) * kLn2);
  }

  /// The log2 of a side's probability.
  [[nodiscard]] SOFTLY_INLINE V exponent(int side, V logit, const Ending& ending) const {
    return Math::fma(gap(logit, ending.origin[side]), rate2_, ending.level[side]);
  }

  /// A class's terms of kTotal, and for JS of each kMean.
  struct Terms {
    V total;
    V mean[2];
  };

  [[nodiscard]] SOFTLY_INLINE Terms terms(V p, V q, const Ending& ending) const {
    const Class one = class_of(p, q, ending);
    const V r = ratio(difference(p, q, ending), ending);
    Terms terms{};
    if constexpr (Js) {
      for (int side = 0; side < 2; ++side) terms.mean[side] = one.probability[side] * over_mixture(one, side);
      terms.total = Math::fma(terms.mean[0], Math::of(constants_.share[0] * kLn2),
                              terms.mean[1] * (constants_.share[1] * kLn2));
    } else {
      const V rise = one.probability[1] - one.probability[0];
      terms.total = one.probability[0] > 0 ? Math::fma(-one.probability[0], r, rise) : rise;
    }
    terms.total = Math::magnitude(r) < W(0.5) ? one.probability[0] * r * r * series<0>(r) : terms.total;
    return terms;
  }

  /// KL by its usual terms, from some classes' normalisers and the sum of P's weights times the differences.
  /// That needs no further pass, but serves only where it `is_large`.
  [[nodiscard]] SOFTLY_INLINE V usual_kl(const State& state, V differences) const {
    return -ratio(differences / state.at[kSum], ending(state));
  }

  /// From this value on, the usual terms cancel too little to matter.
  static SOFTLY_INLINE auto is_large(V usual) { return (usual >= W(0.25)) & (usual < kInfinity); }

  /// Merges some states. `all.max(f)` and `all.sum(f)` reduce f(state) over them. KL follows its chain rule:
  /// it is the KL of the states' shares of the row, plus each one's own, weighed by its share of P.
  template <class All>
  [[nodiscard]] SOFTLY_INLINE State merged(const All& all) const {
    State total = merged_normalisers(all);
    const auto add = [&](int field) {
      total.at[field] = all.sum([&](const State& one) { return one.at[field]; });
    };
    if constexpr (Js) {
      add(kTotal);
      add(kMean);
      add(kMean + 1);
    } else {
      const Ending whole = ending(total);
      add(kLacks);
      total.at[kTotal] = all.sum([&](const State& one) {
        Ending own = whole;
        for (int side = 0; side < 2; ++side) own.level[side] += log2_sum(one, side);
        const V share = Math::exp2(exponent(0, one.at[kMax], own));
        const V term = terms(one.at[kMax], one.at[kMax + 1], own).total;
        return share > 0 ? Math::fma(share, one.at[kTotal], term) : term;
      });
    }
    return total;
  }

  template <class All>
  [[nodiscard]] SOFTLY_INLINE State merged_normalisers(const All& all) const {
    State total = empty();
    const auto merge_side = [&](int side) {
      total.at[kMax + side] = all.max([&](const State& one) { return one.at[kMax + side]; });
      const V from = origin(total.at[kMax + side]);
      total.at[kSum + side] = all.sum(
          [&](const State& one) { return one.at[kSum + side] * weight(gap(one.at[kMax + side], from)); });
    };
    merge_side(0);
    merge_side(1);
    return total;
  }

  /// Where the whole row's normalisers are known, some classes' states have only their sums.
  static SOFTLY_INLINE State with_normalisers(State sums, const State& known) {
    for (int i = kMax; i < kTotal; ++i) sums.at[i] = known.at[i];
    return sums;
  }

  /// Two states, as merged() takes them.
  struct Both {
    const State& first;
    const State& second;

    template <class Field>
    [[nodiscard]] SOFTLY_INLINE V max(Field field) const {
      return Math::larger(field(first), field(second));
    }
    template <class Field>
    [[nodiscard]] SOFTLY_INLINE V sum(Field field) const {
      return field(first) + field(second);
    }
  };

  /// A whole row's. A NaN or +inf makes its side's sum NaN, and nothing above -inf makes it 0.
  static SOFTLY_INLINE V value(const State& whole) {
    V value = whole.at[kTotal] <= 0 ? V{} : whole.at[kTotal];
    if constexpr (!Js) value = whole.at[kLacks] > 0 ? Math::of(kInfinity) : value;
    return whole.at[kSum] * whole.at[kSum + 1] > 0 ? value : Math::of(kNan);
  }

  /// `chain` is the value's gradient times the derivative of a shaped logit over the temperature.
  [[nodiscard]] SOFTLY_INLINE Gradient gradient_of(const State& whole, int side, V chain) const {
    const V total = value(whole);
    const V none = Math::of(kNan);
    if constexpr (Js) {
      // Equal rows would otherwise get the roundings of over_mixture().
      const V factor = chain * ((side == 0 ? constants_.share[0] : constants_.share[1]) * kLn2);
      return {ending(whole), side == 0 ? whole.at[kMean] : whole.at[kMean + 1],
              total > 0 ? factor : total * chain};
    } else {
      return {ending(whole), total,
              side == 0 ? (total < kInfinity ? chain : none) : (total >= 0 ? chain : none)};
    }
  }

  ///     KL   -P (r + KL) for p, and Q - P for q
  ///     JS   beta P (log(P / M) - KL(P, M)) for p, and likewise for q
  template <int Side>
  [[nodiscard]] SOFTLY_INLINE V gradient(V p, V q, const Gradient& row) const {
    const Class one = class_of(p, q, row.ending);
    const V own = one.probability[Side];
    if constexpr (Js) {
      return own * (over_mixture(one, Side) - row.mean) * row.factor;
    } else if constexpr (Side == 1) {
      return (own - one.probability[0]) * row.factor;
    } else {
      return (own > 0 ? own * (-ratio(difference(p, q, row.ending), row.ending) - row.mean) : V{}) *
             row.factor;
    }
  }

 private:
  struct Class {
    V exponent[2];
    V probability[2];
  };

  [[nodiscard]] SOFTLY_INLINE Class class_of(V p, V q, const Ending& ending) const {
    const V of_p = exponent(0, p, ending);
    const V of_q = exponent(1, q, ending);
    return {{of_p, of_q}, {Math::exp2(of_p), Math::exp2(of_q)}};
  }

  /// log2(P / M) or log2(Q / M). It is finite even where that probability is 0.
  [[nodiscard]] SOFTLY_INLINE V over_mixture(const Class& one, int side) const {
    constexpr W kLeastNormal = W(sizeof(W) == 4 ? FLT_MIN : DBL_MIN);
    const V of_q = Math::fma(one.probability[1], Math::of(constants_.share[1]), Math::of(kLeastNormal));
    const V mixture = Math::fma(one.probability[0], Math::of(constants_.share[0]), of_q);
    return Math::larger(Math::of(-2048), one.exponent[side]) - Math::log2(mixture);
  }

  /// By Horner's rule, from term K on.
  template <int K>
  [[nodiscard]] SOFTLY_INLINE V series(V r) const {
    if constexpr (K + 1 == Constants<W, Js>::kTerms) {
      return Math::of(constants_.series[K]);
    } else {
      return Math::fma(series<K + 1>(r), r, Math::of(constants_.series[K]));
    }
  }

  /// A side with nothing above -inf gets 0, so that its probabilities are 0 too.
  static SOFTLY_INLINE V log2_sum(const State& state, int side) {
    return Math::log2(Math::larger(Math::of(1), state.at[kSum + side]));
  }

  const Constants<W, Js>& constants_;
  V rate_;   // from a gap to a natural logarithm
  V rate2_;  // and to one in base 2
};

}  // namespace softly::core::divergence
