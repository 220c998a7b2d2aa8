// A loss's passes over a warp's part of a long row in shared memory. It is summed as log_softmax's is, and so
// has its bits. A gradient is written from the same copy.
#pragma once

#include "cuda/losses/scores.cuh"
#include "cuda/rows/part.cuh"

namespace softly::cuda::losses {

/// `Base` has the row's Scores.
template <class Base>
class PartPasses : public Base {
 protected:
  using Base::op_;
  using Base::reduction_;
  using typename Base::Op;

  /// Whether u is anything but the logit.
  [[nodiscard]] SOFTLY_DEVICE bool shapes() const {
    return op_.shaping.caps() || (Op::kReader == Reader::general && op_.shaping.turns());
  }

  /// This lane's at each place in its packs, before the softcap.
  template <class Packs>
  [[nodiscard]] SOFTLY_DEVICE auto find_maxima(const Packs& part) const {
    if (Op::kReader == Reader::general && op_.shaping.turns()) {
      auto top = generate<kWidth>([](int) { return Op::padding(); });
      part.each([&](const auto& packs) {
        unrolled<kWidth>([&](int i) { top[i] = larger(top[i], op_.shaping.oriented(widen(packs[0])[i])); });
      });
      return top;
    }
    auto top = repeat<kWidth>(T(Op::padding()));
    part.each([&](const auto& packs) { top = larger(top, packs[0]); });
    return widen(top);
  }

 private:
  using T = typename Op::Element;
  using W = typename Op::W;
  using State = LossState<W>;
  using Staged = Part<T, 1>;
  static constexpr int kWidth = kPack<T>;

 public:
  using Base::Base;

  /// One pass finds the maximum, and one the sums.
  [[nodiscard]] SOFTLY_DEVICE Values<State, 1> reduce(const Staged& part, RowLanes<kWidth> lanes) const {
    if (this->greedy()) return {find_leader(part)};
    const auto own_max = fold<1>(find_maxima(part), Larger{});
    const W max = op_.shaping.capped(lanes.max(own_max)[0]);
    const W origin = reduction_.origin(max);

    Values<W, kWidth> sums{};
    Values<W, kWidth> further{};  // the moments, or the gaps
    Values<W, 1> ties{};
    const auto add_up = [&](auto shapes, auto has_ties, auto add_further) {
      part.each_start([&](int j) {
        auto u = widen(part.template read<kWidth>(0, j, true));
        if (shapes)
          op_.shaping.shape(
              u, [&](int) { return max; }, [&](const auto& shaped, auto /*slope*/) { u = shaped; });
        unrolled<kWidth>([&](int i) {
          const W gap = reduction_.gap(u[i], origin);
          const W weight = reduction_.weight(gap, true);
          reduction_.add(weight, has_ties && u[i] == max, sums[i], ties[0]);
          add_further(i, j + i, gap, weight);
        });
      });
    };
    const auto add_up_quickly = [&](auto add_further) {
      if (shapes()) return add_up(Flag<true>{}, Flag<true>{}, add_further);
      if (!op_.reduces) return add_up(Flag<false>{}, Flag<true>{}, add_further);
      ties[0] = take_ties_out(part, max, own_max[0] == max);
      add_up(Flag<false>{}, Flag<false>{}, add_further);
    };
    const auto add_gap = [&](int i, W gap, W weight) {
      further[i] = fma(gap * reduction_.scale().slope, weight, further[i]);
    };
    State state{};
    if constexpr (Op::kStats) {
      add_up_quickly([&](int i, int /*j*/, W gap, W weight) {
        further[i] = fma(weight, reduction_.depth(gap), further[i]);
      });
      state.moment = lanes.sum(further)[0] * (reduction_.kDeepest * reduction_.postscale());
    } else if (this->weighs()) {
      Values<W, kWidth> masses{};
      add_up(Flag<true>{}, Flag<true>{}, [&](int i, int j, W gap, W /*weight*/) {
        if (unsigned(j) >= unsigned(part.count)) return;
        const W weight = weight_at(op_.problem, part.position + j);
        add_gap(i, gap, weight);
        masses[i] += weight;
      });
      state.mass = lanes.sum(masses)[0];
    } else if (this->smooths()) {
      with_flag(shapes(), [&](auto shapes) {
        add_up(shapes, Flag<true>{}, [&](int i, int j, W gap, W /*weight*/) {
          if (unsigned(j) < unsigned(part.count)) add_gap(i, gap, 1);
        });
      });
      state.mass = W(part.count);
    } else {
      add_up_quickly([](int, int, W, W) {});
    }
    if (this->smooths()) state.gaps = lanes.sum(further)[0];
    state.softmax = reduction_.state(max, lanes.sum(sums)[0], reduction_.postscale(), lanes.sum(ties)[0]);
    return {state};
  }

  /// Without a gradient, one warp writes all the row's results. With one, it may overwrite the logits, so
  /// each warp writes the results of the ids in its own part.
  template <class Place>
  SOFTLY_DEVICE void write(const Place& place, const Staged& part, const State& unchecked) const {
    const Team team{kWarp};
    const State total = this->checked(unchecked);
    if (op_.reduces) {
      if (place.leads()) this->write_all_results(team, total);
      return;
    }
    const auto holds = [&](uint64_t position) { return position - part.position < uint64_t(part.count); };
    const auto logit = [&](uint64_t position) { return part.first[0][position - part.position]; };
    this->write_results(team, total, place.leads(), holds,
                        [&](uint64_t position) { return this->shaped(logit(position), total); });
    this->clear_padding(place.in_row() * kWarp + team.rank(), place.parts_in_row() * kWarp);

    const auto range = row_range<T>(op_.problem, kGradient, place.row, place.first, place.count);
    if (!this->live(total)) return fill(range, team, T(W{0}));
    const auto coefficients = this->coefficients(total);
    write_gradient(part, range, coefficients);
    __syncwarp();  // an id's gradient must land after what another lane has written there
    this->each_position(team, [&](uint64_t position) {
      if (!holds(position)) return;
      *range.at(int(position - part.position)) =
          T(this->logit_gradient_at_id(coefficients, total, logit(position), position));
    });
  }

 private:
  /// A pack needs several, and few calls need any.
  static __device__ __noinline__ W weight_at(const LossProblem& problem, int64_t position) {
    return W(problem.weight_of(problem.vocab_start + position));
  }

  /// Puts -inf in place of the elements that equal the maximum, and gives this lane's count of them. That
  /// takes two instructions an element out of the sums' loop. Only the packs of lanes that say `has_max` are
  /// searched, each lane's by the whole warp.
  static SOFTLY_DEVICE W take_ties_out(const Staged& part, W max, bool has_max) {
    const int lane = Team{kWarp}.rank();
    W ties = 0;
    if (max == -kInfinity<W>) return lane == 0 ? 1 : 0;
    __syncwarp();  // no lane may overwrite an element that another still reads for the maximum
#pragma unroll 1
    for (uint32_t holders = __ballot_sync(kWholeWarp, has_max); holders != 0; holders &= holders - 1) {
#pragma unroll 1
      for (int j = (lane * kWarp + __ffs(int(holders)) - 1) * kWidth - part.lead[0]; j < part.count;
           j += kWarp * kWarp * kWidth) {
        const auto x = widen(part.template read<kWidth>(0, j, true));
        unrolled<kWidth>([&](int i) {
          if (x[i] != max) return;
          part.first[0][j + i] = T(-kInfinity<W>);
          ties += 1;
        });
      }
    }
    __syncwarp();  // no lane may sum a tie that another has yet to replace
    return ties;
  }

  /// Stands in for the sums in a greedy row.
  [[nodiscard]] SOFTLY_DEVICE State find_leader(const Staged& part) const {
    const Team team{kWarp};
    W top = Op::padding();
    int place = 0;
#pragma unroll 1
    for (int j = team.rank(); j < part.count; j += kWarp) {
      const W u = op_.shaping.capped(widen(part.first[0][j]));
      if (!Leader<W>::overtakes(u, top)) continue;
      top = u;
      place = j;
    }
    return merge_leaders(team, Leader<W>::of(top, op_.problem.vocab_start + part.position + place));
  }

  /// At every class, as if it were none of the ids.
  template <class Range>
  SOFTLY_DEVICE void write_gradient(const Staged& part, const Range& range,
                                    const Coefficients<W>& coefficients) const {
    const auto map = [&](auto shapes, auto tilts, auto weight) {
      part.template map<(decltype(shapes){} ? 1 : 2)>(range, [&](const auto& streams, int j) {
        constexpr int kCount = std::decay_t<decltype(streams[0])>::kCount;
        Values<W, kCount> gradients;
        const auto differentiate = [&](const auto& u, auto slope) {
          unrolled<kCount>([&](int i) {
            gradients[i] = this->gradient(coefficients, tilts, u[i], weight(j + i)) * slope(i);
          });
        };
        shapes ? op_.shaping.shape(
                     streams[0], [&](int) { return coefficients.state.max; }, differentiate)
               : differentiate(streams[0], [](int /*i*/) { return W{1}; });
        return gradients;
      });
    };
    const auto alike = [](int /*j*/) { return W{1}; };
    if (this->weighs())
      return map(Flag<true>{}, Flag<false>{},
                 [&](int j) { return weight_at(op_.problem, part.position + j); });
    if (shapes()) return map(Flag<true>{}, Flag<Op::kStats>{}, alike);
    if (Op::kStats && coefficients.tilt != 0) return map(Flag<false>{}, Flag<true>{}, alike);
    map(Flag<false>{}, Flag<false>{}, alike);
  }
};

}  // namespace softly::cuda::losses
