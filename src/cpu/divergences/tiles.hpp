// The tiles of a divergence's two logits after their scale and softcap, and the sweeps over a pair of them.
#pragma once

#include "core/divergences/problem.hpp"
#include "cpu/rows/group_tiles.hpp"
#include "cpu/rows/softcap.hpp"

namespace softly::cpu::SOFTLY_ISA::divergences {

using namespace core::divergence;
using Job = GroupJob<DivergenceProblem>;

/// Both sides' logits in one lane set.
template <class W, bool kAcross>
struct Pairs {
  static constexpr int64_t kStep = kAcross ? kColumnPitch : kLanes<W>;

  const W* p;
  const W* q;
  int64_t end;
  Upcoming next[2];

  /// Calls visit(offset, p, q) for each vector from `first` to `last`. A row is padded with -inf.
  template <bool kPrefetches = true, class Visit>
  SOFTLY_INLINE void each(Visit visit, int64_t first, int64_t last) const {
    int64_t i = first;
    for (; i + kStep <= last; i += kStep) {
      if constexpr (kPrefetches) {
        for (const Upcoming& side : next) side.prefetch(uint64_t(i) / kStep);
      }
      visit(i, load(p + i, Whole{}), load(q + i, Whole{}));
    }
    if (!kAcross && i < last) visit(i, load(p + i, First{int(last - i)}), load(q + i, First{int(last - i)}));
  }

  /// Each row's largest logit on both sides.
  [[nodiscard]] SOFTLY_INLINE Bundle<W, 2> max() const {
    Bundle<W, 2> top{splat(-kInfinity<W>), splat(-kInfinity<W>)};
    each<false>(
        [&](int64_t /*i*/, Vec<W> a, Vec<W> b) { top = {larger(a, top.at[0]), larger(b, top.at[1])}; }, 0,
        end);
    return kAcross ? top : Bundle<W, 2>{fold(top.at[0], Larger{}), fold(top.at[1], Larger{})};
  }

  /// Each row's sums of terms(p, q). No running sum has more than 16 terms.
  template <class Terms>
  [[nodiscard]] SOFTLY_INLINE auto sum(Terms terms) const {
    decltype(terms(Vec<W>{}, Vec<W>{})) total{};
    for (int64_t first = 0; first < end; first += 16 * kStep) {
      decltype(total) some{};
      each([&](int64_t /*i*/, Vec<W> a, Vec<W> b) { some = some + terms(a, b); }, first,
           smaller(first + 16 * kStep, end));
      total = total + some;
    }
    return kAcross ? total : total.total();
  }
};

template <class W, bool kAcross>
class Tiles : public GroupTiles<W, kAcross, Job> {
  using Base = GroupTiles<W, kAcross, Job>;
  using Base::problem_;

 public:
  using Base::Base;

  /// Call it when the group changes.
  void forget() { last_ = {}; }

  /// Calls visit(r, pairs) for each lane set that is not skipped.
  template <class Visit>
  SOFTLY_INLINE void each_lane_set(const Tile& tile, Visit visit) {
    const bool is_direct = is_ready(0) && is_ready(1);
    if (!is_direct && tile != last_) {
      stage(tile, 0);
      stage(tile, 1);
      last_ = tile;
    }
    for (int64_t r = tile.row; r < tile.row + tile.rows; r += kAcross ? kLanes<W> : 1) {
      if (this->skips(r)) continue;
      const auto start = [&](int side) -> const W* {
        if (!is_direct) return Base::place(this->staged(1 + side), tile, r, tile.first);
        const Operand logits = logits_of(side);
        return static_cast<const W*>(problem_.array[logits].data) + this->offset(logits, r, tile.first);
      };
      visit(r, Pairs<W, kAcross>{start(0),
                                 start(1),
                                 tile.count * (kAcross ? kColumnPitch : 1),
                                 {this->upcoming(kP, tile, r), this->upcoming(kQ, tile, r)}});
    }
  }

  /// Carries the gradient in work() back through its side's cap, and writes it. A 0 stays 0.
  [[gnu::noinline]] void write_gradient(const Tile& tile) const {
    const int side = problem_.side;
    if (problem_.softcap[side] > 0) {
      const auto rates = splat_each(Softcap<W>(problem_.softcap[side]).rates(problem_.scale[side]));
      const Lines<W> raw = this->gather(tile, this->staged(1), logits_of(side));
      this->update(tile, [&, work = this->work()](int64_t i, int64_t /*r*/) {
        const Vec<W> gradient = work.get(i, Whole{});
        return gradient == 0 ? gradient : gradient * Softcap<W>::slope(rates, raw.get(i, Whole{}));
      });
    }
    this->write(tile);
  }

 private:
  /// Whether a sweep can read a side where it lies.
  [[nodiscard]] SOFTLY_INLINE bool is_ready(int side) const {
    const Operand logits = logits_of(side);
    return !kAcross && core::size_of(problem_.array[logits].dtype) == sizeof(W) &&
           problem_.dims[0].stride[logits] == 1 && !problem_.shapes(side);
  }

  [[gnu::noinline]] void stage(const Tile& tile, int side) const {
    const Lines<W> x = this->gather(tile, this->staged(1 + side), logits_of(side));
    if (problem_.softcap[side] > 0) {
      const Softcap<W> softcap(problem_.softcap[side]);
      const auto rates = splat_each(softcap.rates(problem_.scale[side]));
      this->update(tile, x, [&](int64_t i, int64_t /*r*/) { return softcap(rates, x.get(i, Whole{})); });
    } else if (const auto scale = W(problem_.scale[side]); scale != 1) {
      this->update(tile, x, [&](int64_t i, int64_t /*r*/) { return x.get(i, Whole{}) * scale; });
    }
  }

  Tile last_{};  // that was staged
};

}  // namespace softly::cpu::SOFTLY_ISA::divergences
