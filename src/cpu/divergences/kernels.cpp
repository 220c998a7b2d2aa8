// The passes of a divergence over a group of rows: the normalisers, the sums, and a gradient. Compiled once
// per instruction set.
#include "core/divergences/arithmetic.hpp"
#include "cpu/divergences/tiles.hpp"
#include "cpu/rows/merge_tree.hpp"
#include "cpu/runtime/instruction_set.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace divergences {
namespace {

template <class Lane>
struct Math {
  using W = Lane;
  using V = Vec<W>;

  SOFTLY_INLINE static V of(W value) { return splat(value); }
  SOFTLY_INLINE static V fma(V a, V b, V c) { return multiply_add(a, b, c); }
  SOFTLY_INLINE static V larger(V a, V b) { return SOFTLY_ISA::larger(a, b); }
  SOFTLY_INLINE static V magnitude(V v) { return SOFTLY_ISA::magnitude(v); }
  SOFTLY_INLINE static V exp2(V t) { return SOFTLY_ISA::exp2(t); }
  SOFTLY_INLINE static V log2(V x) { return SOFTLY_ISA::log2(x); }
};

/// A MergeTree's operation, made of a function.
template <class S, class Function>
struct Merger {
  using State = S;
  Function merge;
};

template <class W, bool kAcross, bool kJs>
class Comparing {
  using V = Vec<W>;
  using Formulas = Arithmetic<Math<W>, kJs>;
  using State = typename Formulas::State;
  using States = Numbers<W>[kStateLength];

 public:
  Comparing(const Job& job, int thread)
      : job_(job),
        problem_(job.problem),
        constants_(problem_.beta),
        group_(job),
        tiles_(group_, live_, thread) {
    const auto inverse = W(inverse_of(problem_.temperature));
    for (int64_t r = 0; r < kGroupRows; ++r) {
      live_.at[r] = 1;
      inverse_.at[r] = inverse;
    }
  }

  void run(int64_t index) {
    open(index);
    if (problem_.known == Known::everything) {
      group_.read_lists(kFromState, own_);
    } else {
      reduce();
    }
    write_results();
    if (!problem_.has(kGradient)) return;
    group_.read(kValueGradient, 0, numbers_, problem_.upstream);
    tiles_.for_each(0, problem_.length, [&](const Tile& tile) {
      problem_.side == 0 ? write_gradient<0>(tile) : write_gradient<1>(tile);
    });
  }

 private:
  void open(int64_t index) {
    group_.open(index);
    tiles_.forget();
    if (problem_.has(kCounted)) {
      const auto* const flags = static_cast<const uint8_t*>(problem_.array[kCounted].data);
      group_.for_each_row(kCounted, 0,
                          [&](int64_t r, int64_t offset) { live_.at[r] = W(flags[offset] != 0); });
    }
    if (!problem_.has(kTemperature)) return;
    group_.for_each_row(kTemperature, 0, [&](int64_t r, int64_t offset) {
      inverse_.at[r] = W(inverse_of(core::read_real(problem_.array[kTemperature], offset)));
    });
  }

  /// KL takes one reading. JS takes one for the normalisers, unless those are known, and one for the sums.
  void reduce() {
    if (problem_.known == Known::normalisers) {
      group_.read_lists(kFromState, own_);
    } else {
      group_.by_lanes([&](int64_t r) { set_lanes(own_, r, Formulas::empty()); });
      tiles_.for_each(0, problem_.length,
                      [&](const Tile& tile) { kJs ? add_normalisers(tile) : add_kl(tile); });
    }
    if constexpr (kJs) {
      for (int i = kTotal; i < kStateLength; ++i) own_[i] = {};
      if (problem_.scores)
        return tiles_.for_each(0, problem_.length, [&](const Tile& tile) { add_js(tile); });
      for (W& total : own_[kTotal].at) total = Formulas::kNan;
    }
  }

  /// A piece's normalisers, and for KL the sum of P's weights times the differences in place of its total.
  SOFTLY_INLINE static State first_pass(const Formulas& formulas, const Pairs<W, kAcross>& pairs) {
    const Bundle<W, 2> max = pairs.max();
    const typename Formulas::Ending origins{{Formulas::origin(max.at[0]), Formulas::origin(max.at[1])}, {}};
    const auto sums = pairs.sum([&](V p, V q) {
      const V of_p = formulas.weight(Formulas::gap(p, origins.origin[0]));
      const V of_q = formulas.weight(Formulas::gap(q, origins.origin[1]));
      if constexpr (kJs) {
        return Bundle<W, 2>{of_p, of_q};
      } else {
        const V difference = Formulas::difference(p, q, origins);
        const V lacks = difference == -kInfinity<W> ? splat(W{1}) : V{};
        return Bundle<W, 4>{of_p, of_q, of_p > 0 ? of_p * difference : V{}, lacks};
      }
    });
    State state = Formulas::of_normalisers(max.at[0], max.at[1], sums.at[0], sums.at[1]);
    if constexpr (!kJs) {
      state.at[kTotal] = sums.at[2];
      state.at[kLacks] = sums.at[3];
    }
    return state;
  }

  [[gnu::flatten, gnu::noinline]] void add_kl(const Tile& tile) {
    tiles_.each_lane_set(tile, [&](int64_t r, const Pairs<W, kAcross>& pairs) {
      const Formulas formulas(constants_, tiles_.of(inverse_, r));
      State piece = first_pass(formulas, pairs);
      V& total = piece.at[kTotal];
      total = formulas.usual_kl(piece, total);
      const auto is_large = Formulas::is_large(total);
      if (fold(is_large ? V{} : splat(W{1}), Larger{})[0] > 0) {
        const auto ending = Formulas::ending(piece);
        const auto term = [&](V p, V q) { return Bundle<W, 1>{formulas.terms(p, q, ending).total}; };
        total = is_large ? total : pairs.sum(term).at[0];
      }
      add_piece<kMax, kStateLength>(tile, r, piece, [&](const State& a, const State& b) {
        return formulas.merged(typename Formulas::Both{a, b});
      });
    });
  }

  [[gnu::flatten, gnu::noinline]] void add_normalisers(const Tile& tile) {
    tiles_.each_lane_set(tile, [&](int64_t r, const Pairs<W, kAcross>& pairs) {
      const Formulas formulas(constants_, tiles_.of(inverse_, r));
      add_piece<kMax, kTotal>(tile, r, first_pass(formulas, pairs), [&](const State& a, const State& b) {
        return formulas.merged_normalisers(typename Formulas::Both{a, b});
      });
    });
  }

  [[gnu::flatten, gnu::noinline]] void add_js(const Tile& tile) {
    tiles_.each_lane_set(tile, [&](int64_t r, const Pairs<W, kAcross>& pairs) {
      const Formulas formulas(constants_, tiles_.of(inverse_, r));
      const auto ending = Formulas::ending(of_lane_set(own_, r));
      const Bundle<W, 3> sums = pairs.sum([&](V p, V q) {
        const auto terms = formulas.terms(p, q, ending);
        return Bundle<W, 3>{terms.total, terms.mean[0], terms.mean[1]};
      });
      State piece = Formulas::empty();
      for_each_index<3>([&](int i) { piece.at[kTotal + i] = sums.at[i]; });
      add_piece<kTotal, kStateLength>(tile, r, piece, [](State a, const State& b) {
        for_each_index<kStateLength>([&](int i) { a.at[i] += b.at[i]; });
        return a;
      });
    });
  }

  /// Adds a piece to its rows' merge tree. After their last, it sets their fields from kFirst to kEnd.
  template <int kFirst, int kEnd, class Merge>
  SOFTLY_INLINE void add_piece(const Tile& tile, int64_t r, State state, Merge merge) {
    if (const int levels = job_.plan.levels; levels > 0) {
      const Merger<State, Merge> merger{merge};
      const int64_t piece = tile.first / job_.plan.piece_length;
      const MergeTree<Merger<State, Merge>> tree{static_cast<State*>(tiles_.spare()) +
                                                 (r - tile.row) / (kAcross ? kLanes<W> : 1) * levels};
      tree.add(merger, piece, state);
      if (tile.first + tile.count < problem_.length) return;
      state = tree.total(merger, piece + 1);
    }
    for (int i = kFirst; i < kEnd; ++i) {
      if constexpr (kAcross) {
        own_[i].set_lanes(r, state.at[i]);
      } else {
        own_[i].at[r] = state.at[i][0];
      }
    }
  }

  [[gnu::flatten, gnu::noinline]] void write_results() {
    if (problem_.has(kEarlierState)) group_.read_lists(kEarlierState, earlier_);
    group_.by_lanes([&](int64_t r) {
      State state = lanes(own_, r);
      if (problem_.has(kEarlierState)) {
        const Formulas formulas(constants_, inverse_.lanes(r));
        const State both = formulas.merged(typename Formulas::Both{lanes(earlier_, r), state});
        state = problem_.known == Known::normalisers ? Formulas::with_normalisers(both, state) : both;
      }
      // A row that does not count may have been summed beside its neighbours.
      const auto counts = live_.lanes(r) != 0;
      for (int i = 0; i < kStateLength; ++i) state.at[i] = counts ? state.at[i] : Formulas::empty().at[i];
      set_lanes(own_, r, state);
      numbers_.set_lanes(r, counts ? Formulas::value(state) : V{});
    });
    group_.write_lists(kToState, own_);
    group_.write(kValue, 0, numbers_);
    if (problem_.total.dtype == core::kAbsent) return;
    __builtin_memcpy(static_cast<W*>(job_.row_values) + group_.first_row(), numbers_.at,
                     group_.rows() * sizeof(W));
  }

  template <int kSide>
  [[gnu::flatten, gnu::noinline]] void write_gradient(const Tile& tile) {
    const auto factor = W(problem_.scale[kSide] / job_.divisor);
    const auto place = [&](int64_t r) { return tiles_.place(tiles_.work(), tile, r, tile.first); };
    tiles_.each_lane_set(tile, [&](int64_t r, const Pairs<W, kAcross>& pairs) {
      const V inverse = tiles_.of(inverse_, r);
      const Formulas formulas(constants_, inverse);
      const auto row =
          formulas.gradient_of(of_lane_set(own_, r), kSide, tiles_.of(numbers_, r) * factor * inverse);
      const auto counts = tiles_.of(live_, r) != 0;
      pairs.each(
          [&, to = place(r), out = tiles_.in_memory(kGradient, tile, r)](int64_t i, V p, V q) {
            if (!job_.plan.stream) out.prefetch(uint64_t(i) / pairs.kStep);
            const V gradient = formulas.template gradient<kSide>(p, q, row);
            store(to + i, Whole{}, !kAcross ? gradient : counts ? gradient : V{});
          },
          0, pairs.end);
    });
    for (int64_t r = tile.row; r < tile.row + tile.rows; ++r) {
      if (tiles_.skips(r)) __builtin_memset(place(r), 0, tile.count * sizeof(W));
    }
    tiles_.write_gradient(tile);
  }

  /// The states of the rows from `r` on, one in each lane.
  SOFTLY_INLINE static State lanes(const States& states, int64_t r) {
    State state;
    for_each_index<kStateLength>([&](int i) { state.at[i] = states[i].lanes(r); });
    return state;
  }

  SOFTLY_INLINE static void set_lanes(States& states, int64_t r, const State& state) {
    for_each_index<kStateLength>([&](int i) { states[i].set_lanes(r, state.at[i]); });
  }

  SOFTLY_INLINE static State of_lane_set(const States& states, int64_t r) {
    State state;
    for_each_index<kStateLength>([&](int i) { state.at[i] = Tiles<W, kAcross>::of(states[i], r); });
    return state;
  }

  States own_;
  States earlier_;
  Numbers<W> live_;
  Numbers<W> inverse_;  // of the temperature
  Numbers<W> numbers_;  // the values, and then their gradients
  const Job& job_;
  const DivergenceProblem& problem_;
  Constants<W, kJs> constants_;
  RowGroup<W, Job> group_;
  Tiles<W, kAcross> tiles_;
};

template <class W, bool kJs>
void run_kind(const Job& job) {
  job.plan.across ? share_groups<Comparing<W, true, kJs>>(job) : share_groups<Comparing<W, false, kJs>>(job);
}

template <class W>
void run_in(const Job& job) {
  job.problem.is_js ? run_kind<W, true>(job) : run_kind<W, false>(job);
}

}  // namespace
}  // namespace divergences

template <>
void run(const divergences::Job& job) {
  const bool wide = job.problem.array[core::divergence::kP].dtype == Dtype::f64;
  wide ? divergences::run_in<double>(job) : divergences::run_in<float>(job);
}

}  // namespace softly::cpu::SOFTLY_ISA
