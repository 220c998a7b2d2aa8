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
  int64_t row_bytes;

  /// The same for a lane set that starts `rows` rows later.
  [[nodiscard]] SOFTLY_INLINE LogitPrefetcher after(int64_t rows) const {
    return {data, offset + rows * row_bytes, step, row_bytes};
  }

  /// The same for a sweep across the rows, `lines` classes later.
  [[nodiscard]] SOFTLY_INLINE LogitPrefetcher across(int64_t lines, int64_t lanes) const {
    return {data, offset + lines * step, lanes * row_bytes, row_bytes};
  }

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

  /// The lane set that starts `rows` rows later.
  [[nodiscard]] SOFTLY_INLINE LaneSet after(int64_t rows) const {
    return {kAcross ? u.at(0, rows) : u.at(rows), weights, end};
  }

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
        direct_(has_plain_lines(kLogits) && shaping_.changes_nothing()),
        writes_directly_(problem_.has(kGradient) && has_plain_lines(kGradient) &&
                         (kAcross ? !shaping_.caps() : direct_ && !job_.plan.stream)) {}

  [[nodiscard]] const Shaping<W>& shaping() const { return shaping_; }

  /// The tile's u, for one pass: where it lies, or else in work().
  [[nodiscard]] SOFTLY_INLINE Lines<W> read_once(const Tile& tile) const {
    return direct_ ? lines_of(kLogits, tile) : stage(tile);
  }

  /// The same for several passes. Where columns lie, they might all fall into a few sets of the cache.
  [[nodiscard]] SOFTLY_INLINE Lines<W> read(const Tile& tile) const {
    return kAcross ? stage(tile) : read_once(tile);
  }

  /// Puts the tile's u in work().
  [[nodiscard, gnu::noinline]] Lines<W> stage(const Tile& tile) const {
    if (shaping_.changes_nothing()) return this->gather(tile, this->work());
    const Lines<W> raw = this->gather(tile, this->raw());
    const Shaping<W> shaping = shaping_;
    this->update(tile, [&](int64_t i, int64_t /*r*/) { return shaping(raw.get(i, Whole{})); });
    return this->work();
  }

  /// Where a tile's gradient is formed: in its own place if that needs nothing more, and else in work().
  [[nodiscard]] SOFTLY_INLINE Lines<W> room(const Tile& tile) const {
    return writes_directly_ ? lines_of(kGradient, tile) : this->work();
  }

  [[nodiscard]] bool writes_directly() const { return writes_directly_; }

  /// The logits of the last tile that was read, if they were capped.
  [[nodiscard]] Lines<W> raw() const { return this->staged(1); }

  [[nodiscard]] SOFTLY_INLINE LaneSet first_lane_set(Lines<W> u, const Tile& tile) const {
    return {u, static_cast<const W*>(job_.smoothing) + (job_.weights_vary ? tile.first : 0),
            kAcross ? tile.count * kColumnPitch : tile.count};
  }

  /// The pass that prefetches the first lane set of the next tile, or along rows, what lies a piece further
  /// on.
  [[nodiscard]] SOFTLY_INLINE LogitPrefetcher first_prefetcher(const Tile& tile) const {
    const int64_t r = tile.row;
    const int64_t step = problem_.dims[0].stride[kLogits];
    int64_t next = offset(kLogits, r, tile.first) + (step == 1 ? job_.plan.piece_length : 0);
    if constexpr (kAcross) {
      const int64_t end = tile.first + tile.count;
      next = end < problem_.classes ? offset(kLogits, r, end) : offset(kLogits, r + tile.rows, 0);
    }
    const int64_t elements = kAcross ? step : step == 1 ? kLanes<W> : 0;
    return {problem_.array[kLogits].data, next * element_bytes_, elements * element_bytes_,
            group_.stride(kLogits) * element_bytes_};
  }

 private:
  /// Whether an operand has a tile's lines as a staged one would: adjacent, and of the working type.
  [[nodiscard]] bool has_plain_lines(Operand operand) const {
    return core::size_of(problem_.array[operand].dtype) == sizeof(W) &&
           (kAcross ? group_.stride(operand) == 1 : problem_.contiguous_rows(operand));
  }

  [[nodiscard]] SOFTLY_INLINE Lines<W> lines_of(Operand operand, const Tile& tile) const {
    return {static_cast<W*>(problem_.array[operand].data) + offset(operand, tile.row, tile.first),
            kAcross ? problem_.dims[0].stride[operand] : group_.stride(operand)};
  }

  Shaping<W> shaping_;
  int64_t element_bytes_;
  bool direct_;
  bool writes_directly_;
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
