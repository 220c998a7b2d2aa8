// The tiles of a loss's logits, after their scale's sign and their softcap.
#pragma once

#include <softly/detail/scale.hpp>

#include "cpu/losses/group.hpp"
#include "cpu/rows/group_tiles.hpp"
#include "cpu/rows/softcap.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

/// Applies the scale's sign to a logit x, or the scale and the softcap: u = cap * tanh(scale * x / cap).
/// Without a cap u is exact, and the scale's magnitude waits until the maximum has been subtracted.
template <class W>
class Shaping {
 public:
  using V = Vec<W>;

  explicit Shaping(const LossProblem& problem)
      : caps_(problem.softcap > 0),
        sign_(detail::split_scale<W>(problem.scale).sign),
        softcap_(problem.softcap),
        rates_(caps_ ? softcap_.rates(problem.scale) : Scalars<W, 4>{}) {}

  [[nodiscard]] bool caps() const { return caps_; }
  [[nodiscard]] bool changes_nothing() const { return !caps_ && sign_ == 1; }

  [[nodiscard]] SOFTLY_INLINE V operator()(V x) const {
    if (!caps_) return magnitude(x) == kInfinity<W> ? x : x * sign_;
    return softcap_(splat_each(rates_), x);
  }

  /// Carries a gradient back through the cap. A 0 stays 0, whatever x is.
  [[nodiscard]] SOFTLY_INLINE V through_cap(V gradient, V x) const {
    const V slope = Softcap<W>::slope(splat_each(rates_), x);
    return gradient == 0 ? gradient : gradient * slope;
  }

 private:
  bool caps_;
  W sign_;
  Softcap<W> softcap_;
  Scalars<W, 4> rates_;
};

/// A pass that prefetches logits that are soon to be read, `step` bytes further at each vector.
struct LogitPrefetcher {
  const void* data;
  int64_t offset;
  int64_t step;

  SOFTLY_INLINE void visit(int64_t i, auto /*mask*/) { visit_many<1>(i, 0); }

  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t /*i*/, int64_t /*step*/) {
#pragma GCC unroll 4
    for (int k = 0; k < kCount; ++k) prefetch_line(data, offset + k * step);
    offset += kCount * step;
  }
};

/// A lane set as a source, which gives pairs of u and the class weight.
template <class W, bool kAcross>
struct LaneSet {
  static constexpr int64_t kRows = kAcross ? kLanes<W> : 1;

  Lines<W> u;
  const W* weights;
  int64_t end;

  SOFTLY_INLINE static auto step() {
    if constexpr (kAcross) {
      return Down{kColumnPitch};
    } else {
      return Along<W>{};
    }
  }

  [[nodiscard]] SOFTLY_INLINE Bundle<W, 2> get(int64_t i, Whole mask) const {
    return {u.get(i, mask), kAcross ? splat(weights[uint32_t(i) / kColumnPitch]) : load(weights + i, mask)};
  }

  /// The other lanes are 0, which changes no sum.
  [[nodiscard]] SOFTLY_INLINE Bundle<W, 2> get(int64_t i, First mask) const {
    return {load_first(u.data + i, mask, Vec<W>{}), load_first(weights + i, mask, Vec<W>{})};
  }
};

template <class W, bool kAcross>
class Tiles : public GroupTiles<W, kAcross, LossJob> {
  using Base = GroupTiles<W, kAcross, LossJob>;
  using Base::group_;
  using Base::job_;
  using Base::offset;
  using Base::problem_;

 public:
  using LaneSet = losses::LaneSet<W, kAcross>;

  Tiles(const Group<W>& group, const Numbers<W>& live, int thread)
      : Base(group, live, thread),
        shaping_(problem_),
        element_bytes_(core::size_of(problem_.array[kLogits].dtype)),
        direct_(!kAcross && problem_.contiguous_rows(kLogits) && element_bytes_ == sizeof(W) &&
                shaping_.changes_nothing()),
        writes_directly_(direct_ && !job_.plan.stream && problem_.has(kGradient) &&
                         problem_.contiguous_rows(kGradient) &&
                         core::size_of(problem_.array[kGradient].dtype) == sizeof(W)) {}

  [[nodiscard]] const Shaping<W>& shaping() const { return shaping_; }

  /// The tile's u, where it lies or else in work().
  [[nodiscard, gnu::noinline]] Lines<W> read(const Tile& tile) const {
    if (direct_) {
      return {static_cast<W*>(problem_.array[kLogits].data) + offset(kLogits, tile.row, tile.first),
              group_.stride(kLogits)};
    }
    if (shaping_.changes_nothing()) return this->gather(tile, this->work());
    const Lines<W> raw = this->gather(tile, this->raw());
    const Shaping<W> shaping = shaping_;
    this->update(tile, [&](int64_t i, int64_t /*r*/) { return shaping(raw.get(i, Whole{})); });
    return this->work();
  }

  /// Where a tile's gradient is formed: in its own place if that needs nothing more, and else in work().
  [[nodiscard]] SOFTLY_INLINE Lines<W> room(const Tile& tile) const {
    if (!writes_directly_) return this->work();
    return {static_cast<W*>(problem_.array[kGradient].data) + offset(kGradient, tile.row, tile.first),
            group_.stride(kGradient)};
  }

  [[nodiscard]] bool writes_directly() const { return writes_directly_; }

  /// The logits of the last tile that was read, if they were capped.
  [[nodiscard]] Lines<W> raw() const { return this->staged(1); }

  [[nodiscard]] SOFTLY_INLINE LaneSet lane_set(Lines<W> u, const Tile& tile, int64_t r) const {
    return {{Base::place(u, tile, r, tile.first)},
            static_cast<const W*>(job_.smoothing) + (job_.weights_vary ? tile.first : 0),
            kAcross ? tile.count * kColumnPitch : tile.count};
  }

  /// The pass that prefetches a lane set in the next tile, or along rows, what lies a piece further on.
  [[nodiscard]] SOFTLY_INLINE LogitPrefetcher prefetcher(const Tile& tile, int64_t r) const {
    const int64_t step = problem_.dims[0].stride[kLogits];
    int64_t next = offset(kLogits, r, tile.first) + (step == 1 ? job_.plan.piece_length : 0);
    if constexpr (kAcross) {
      const int64_t end = tile.first + tile.count;
      next = end < problem_.classes ? offset(kLogits, r, end) : offset(kLogits, r + tile.rows, 0);
    }
    const int64_t elements = kAcross ? step : step == 1 ? kLanes<W> : 0;
    return {problem_.array[kLogits].data, next * element_bytes_, elements * element_bytes_};
  }

 private:
  Shaping<W> shaping_;
  int64_t element_bytes_;
  bool direct_;
  bool writes_directly_;
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
