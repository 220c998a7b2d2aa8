// A thread's access to the tiles of its group: it stages them in the working type, and writes a gradient's
// back.
#pragma once

#include "cpu/rows/group.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// Memory that a sweep asks for, a line with each of its vectors, so that its arithmetic hides the wait.
struct Upcoming {
  const std::byte* first;
  int64_t step;

  SOFTLY_INLINE void prefetch(int64_t vector) const { prefetch_line(first, vector * step); }
};

/// A tile's rows count from the group's first. A lane set is the rows that one sweep covers: a single row, or
/// with kAcross a row in each lane.
template <class W, bool kAcross, class Job>
class GroupTiles {
 public:
  /// Along rows, those for which `live` is 0 are never read.
  GroupTiles(const RowGroup<W, Job>& group, const Numbers<W>& live, int thread)
      : group_(group),
        job_(group.job()),
        problem_(job_.problem),
        live_(live),
        scratch_(job_.scratch + thread * job_.plan.thread_bytes),
        work_(staged(0)) {}

  [[nodiscard]] Lines<W> staged(int index) const {
    return {reinterpret_cast<W*>(scratch_ + index * job_.plan.tile_bytes), job_.plan.pitch};
  }

  /// The first staged tile, in which a gradient is formed.
  [[nodiscard]] Lines<W> work() const { return work_; }

  /// The numbers of the lane set that starts at row `r`, each in the lanes of its row.
  SOFTLY_INLINE static Vec<W> of(const Numbers<W>& numbers, int64_t r) {
    return kAcross ? numbers.lanes(r) : splat(numbers.at[r]);
  }

  [[nodiscard]] bool skips(int64_t r) const { return !kAcross && live_.at[r] == 0; }

  /// The thread's scratch after the tiles.
  [[nodiscard]] void* spare() const { return scratch_ + job_.plan.trees_offset; }

  /// Calls visit(tile) for the positions from `first` to `end` in all the group's rows.
  template <class Visit>
  SOFTLY_INLINE void for_each(int64_t first, int64_t end, Visit visit) const {
    const GroupPlan& plan = job_.plan;
    for (int64_t r = 0; r < group_.rows(); r += plan.tile_rows) {
      for (int64_t p = first; p < end; p += plan.piece_length) {
        visit(Tile{r, smaller(plan.tile_rows, group_.rows() - r), p, smaller(plan.piece_length, end - p)});
      }
    }
  }

  /// Copies an operand's tile, as it is, to a staged one.
  [[nodiscard, gnu::noinline]] Lines<W> gather(const Tile& tile, Lines<W> to,
                                               Operand operand = core::kInput) const {
    for (int64_t r = tile.row, past = r, end = r + tile.rows; r < end; r = ++past) {
      while (past < end && !skips(past)) ++past;
      if (past == r) continue;
      const Rect rect = rect_of(operand, tile, r, past - r);
      with_elements<W>(problem_.array[operand],
                       [&](auto* data) { gather_rect(data + rect.offset, rect, to); });
    }
    return to;
  }

  /// Where an operand has the lane set that starts at row `r`.
  [[nodiscard]] SOFTLY_INLINE Upcoming in_memory(Operand operand, const Tile& tile, int64_t r) const {
    const int64_t size = core::size_of(problem_.array[operand].dtype);
    const int64_t along = problem_.dims[0].stride[operand];
    const auto* const data = static_cast<const std::byte*>(problem_.array[operand].data);
    // Rows that lie one after another are no more than a few lines, which each lane set takes in order.
    const int64_t step = kAcross && along != 1 ? along : kLanes<W>;
    return {data + offset(operand, r, tile.first) * size, step * size};
  }

  /// The same for the tile that will be read next.
  [[nodiscard]] SOFTLY_INLINE Upcoming upcoming(Operand operand, const Tile& tile, int64_t r) const {
    const int64_t size = core::size_of(problem_.array[operand].dtype);
    const int64_t ahead =
        tile.first + tile.count < problem_.length
            ? tile.count * problem_.dims[0].stride[operand]
            : tile.rows * group_.stride(operand) - tile.first * problem_.dims[0].stride[operand];
    const Upcoming own = in_memory(operand, tile, r);
    return {reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(own.first) + ahead * size),
            own.step};
  }

  /// In a staged tile, where the lane set that starts at row `r` lies, or an element of that row.
  [[nodiscard]] SOFTLY_INLINE static W* place(Lines<W> lines, const Tile& tile, int64_t r, int64_t position) {
    return kAcross ? lines.at(position - tile.first, r - tile.row).data
                   : lines.at(r - tile.row, position - tile.first).data;
  }

  /// Sets each vector of work() that holds some of the tile to value(its offset, its lane set's first row).
  template <class Value>
  SOFTLY_INLINE void update(const Tile& tile, Value value) const {
    update(tile, work_, value);
  }

  /// The same for any staged tile.
  template <class Value>
  SOFTLY_INLINE void update(const Tile& tile, const Lines<W> work, Value value) const {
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
    const Rect rect = rect_of(core::kOutput, tile, tile.row, tile.rows);
    with_elements<W>(problem_.array[core::kOutput],
                     [&](auto* data) { scatter_rect(work_, rect, data + rect.offset, job_.plan.stream); });
  }

 protected:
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

  const RowGroup<W, Job>& group_;
  const Job& job_;
  const typename Job::Problem& problem_;

 private:
  const Numbers<W>& live_;
  std::byte* scratch_;
  Lines<W> work_;
};

}  // namespace softly::cpu::SOFTLY_ISA
