// Stages tiles of a loss's logits in the working type, and writes tiles of their gradient back.
#pragma once

#include <softly/detail/scale.hpp>

#include "cpu/losses/group.hpp"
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

/// The rows that one sweep covers: a single row, or with kAcross a row in each lane. As a source, it gives
/// pairs of u and the class weight.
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

  /// The numbers of the lane set that starts at row `r`, each in the lanes of its row.
  SOFTLY_INLINE static Vec<W> of(const Numbers<W>& numbers, int64_t r) {
    return kAcross ? numbers.lanes(r) : splat(numbers.at[r]);
  }

  [[nodiscard]] SOFTLY_INLINE Bundle<W, 2> get(int64_t i, Whole mask) const {
    return {u.get(i, mask), kAcross ? splat(weights[uint32_t(i) / kColumnPitch]) : load(weights + i, mask)};
  }

  /// The other lanes are 0, which changes no sum.
  [[nodiscard]] SOFTLY_INLINE Bundle<W, 2> get(int64_t i, First mask) const {
    return {load_first(u.data + i, mask, Vec<W>{}), load_first(weights + i, mask, Vec<W>{})};
  }
};

/// A thread's access to the tiles of its group. Their rows count from the group's first.
template <class W, bool kAcross>
class Tiles {
 public:
  using LaneSet = losses::LaneSet<W, kAcross>;

  /// Along rows, those for which `live` is 0 are never read.
  Tiles(const Group<W>& group, const Numbers<W>& live, int thread)
      : group_(group),
        job_(group.job()),
        problem_(job_.problem),
        live_(live),
        shaping_(problem_),
        element_bytes_(core::size_of(problem_.array[kLogits].dtype)),
        direct_(!kAcross && problem_.contiguous_rows(kLogits) && element_bytes_ == sizeof(W) &&
                shaping_.changes_nothing()),
        scratch_(job_.scratch + thread * job_.plan.thread_bytes),
        work_{reinterpret_cast<W*>(scratch_), job_.plan.pitch},
        raw_{reinterpret_cast<W*>(scratch_ + job_.plan.tile_bytes), job_.plan.pitch} {}

  [[nodiscard]] const Shaping<W>& shaping() const { return shaping_; }
  [[nodiscard]] bool skips(int64_t r) const { return !kAcross && live_.at[r] == 0; }

  /// The thread's scratch after the tiles.
  [[nodiscard]] void* spare() const { return scratch_ + 2 * job_.plan.tile_bytes; }

  /// Calls visit(tile) for the positions from `first` to `end` in all the group's rows.
  template <class Visit>
  SOFTLY_INLINE void for_each(int64_t first, int64_t end, Visit visit) const {
    const LossPlan& plan = job_.plan;
    for (int64_t r = 0; r < group_.rows(); r += plan.tile_rows) {
      for (int64_t p = first; p < end; p += plan.piece_length) {
        visit(Tile{r, smaller(plan.tile_rows, group_.rows() - r), p, smaller(plan.piece_length, end - p)});
      }
    }
  }

  /// Copies the tile's logits, as they are, to one of the two staged tiles.
  [[nodiscard, gnu::noinline]] Lines<W> gather(const Tile& tile, Lines<W> to) const {
    for (int64_t r = tile.row, past = r, end = r + tile.rows; r < end; r = ++past) {
      while (past < end && !skips(past)) ++past;
      if (past == r) continue;
      const Rect rect = rect_of(kLogits, tile, r, past - r);
      with_elements<W>(problem_.array[kLogits],
                       [&](auto* data) { gather_rect(data + rect.offset, rect, to); });
    }
    return to;
  }

  /// The tile's u, where it lies or else in work().
  [[nodiscard, gnu::noinline]] Lines<W> read(const Tile& tile) const {
    if (direct_) {
      return {static_cast<W*>(problem_.array[kLogits].data) + offset(kLogits, tile.row, tile.first),
              group_.stride(kLogits)};
    }
    if (shaping_.changes_nothing()) return gather(tile, work_);
    const Lines<W> raw = gather(tile, raw_);
    const Shaping<W> shaping = shaping_;
    update(tile, [&](int64_t i, int64_t /*r*/) { return shaping(raw.get(i, Whole{})); });
    return work_;
  }

  /// Where a tile's gradient is formed, and the logits of the last tile that was read, if they were capped.
  [[nodiscard]] Lines<W> work() const { return work_; }
  [[nodiscard]] Lines<W> raw() const { return raw_; }

  /// In a staged tile, where the lane set that starts at row `r` lies, or an element of that row.
  [[nodiscard]] SOFTLY_INLINE static W* place(Lines<W> lines, const Tile& tile, int64_t r, int64_t position) {
    return kAcross ? lines.at(position - tile.first, r - tile.row).data
                   : lines.at(r - tile.row, position - tile.first).data;
  }

  [[nodiscard]] SOFTLY_INLINE LaneSet lane_set(Lines<W> u, const Tile& tile, int64_t r) const {
    return {{place(u, tile, r, tile.first)},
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

  /// Sets each vector of work() that holds some of the tile to value(its offset, its lane set's first row).
  template <class Value>
  SOFTLY_INLINE void update(const Tile& tile, Value value) const {
    const Lines<W> work = work_;
    const int64_t columns = kAcross ? tile.rows : tile.count;
    for (int64_t line = 0, lines = kAcross ? tile.count : tile.rows; line < lines; ++line) {
      if (skips(tile.row + (kAcross ? 0 : line))) continue;
      for (int64_t column = 0; column < columns; column += kLanes<W>) {
        const int64_t i = line * work.pitch + column;
        work.put(i, Whole{}, value(i, tile.row + (kAcross ? column : line)));
      }
    }
  }

  /// Rounds work() into the tile of the gradient.
  [[gnu::noinline]] void write(const Tile& tile) const {
    const Rect rect = rect_of(kGradient, tile, tile.row, tile.rows);
    with_elements<W>(problem_.array[kGradient],
                     [&](auto* data) { scatter_rect(work_, rect, data + rect.offset, job_.plan.stream); });
  }

 private:
  [[nodiscard]] SOFTLY_INLINE int64_t offset(Operand operand, int64_t r, int64_t position) const {
    return group_.start(operand) + r * group_.stride(operand) + position * problem_.dims[0].stride[operand];
  }

  /// The rectangle of `rows` of the tile's rows, from `r` on.
  [[nodiscard]] Rect rect_of(Operand operand, const Tile& tile, int64_t r, int64_t rows) const {
    const int64_t start = offset(operand, r, tile.first);
    const int64_t along = problem_.dims[0].stride[operand];
    if (kAcross) return {start, 0, r - tile.row, tile.count, rows, along, group_.stride(operand)};
    return {start, r - tile.row, 0, rows, tile.count, group_.stride(operand), along};
  }

  const Group<W>& group_;
  const LossJob& job_;
  const LossProblem& problem_;
  const Numbers<W>& live_;
  Shaping<W> shaping_;
  int64_t element_bytes_;
  bool direct_;
  std::byte* scratch_;
  Lines<W> work_;
  Lines<W> raw_;
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
