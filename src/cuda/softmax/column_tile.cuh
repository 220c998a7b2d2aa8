// Which elements of a table a block of the tiled columns takes, and how they get to shared memory and back.
#pragma once

#include "core/row_options.hpp"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda {

/// A block's tile: `positions` along the axis, from `first`, of `columns` adjacent rows. Those are some
/// columns of one table, or all the columns of several.
struct TileBounds {
  int64_t table;
  int64_t column;
  int64_t first_row;
  int64_t first;
  int positions;
  int columns;
  int piece;

  template <class RowProblem>
  SOFTLY_DEVICE TileBounds(const RowProblem& problem, const TiledColumns& shape, const Pieces& pieces) {
    const BlockPlace block = BlockPlace::groups_first(pieces);
    const int64_t table_width = problem.dims[problem.axis_rank].extent;
    const int set = shape.tiles_across == 1 ? block.group : int(unsigned(block.group) / shape.tiles_across);
    table = int64_t(set) * shape.tables;
    column = int64_t(block.group - set * shape.tiles_across) * shape.width;
    first_row = table * table_width + column;
    columns = int(min(int64_t(shape.tables) * shape.width,
                      shape.tables > 1 ? problem.rows - first_row : table_width - column));
    piece = block.piece;
    first = int64_t(piece) * shape.piece_length;
    positions = int(min(int64_t(shape.piece_length), problem.length - first));
  }
};

/// A block's tile of one operand, in global and in shared memory.
template <class T, class RowProblem>
class ColumnTile {
 public:
  SOFTLY_DEVICE ColumnTile(const RowProblem& problem, Operand operand, const TileLayout& tile,
                           const TileBounds& bounds)
      : problem_(problem),
        operand_(operand),
        tile_(tile),
        bounds_(bounds),
        top_(static_cast<T*>(problem.array[operand].data) + problem.table_offset(operand, bounds.table) +
             bounds.column * step()) {}

  /// The byte in shared memory of the first element. The positions of a tile's tables follow each other.
  [[nodiscard]] SOFTLY_DEVICE int start() const { return tile_.offset + range(0).lead() * int(sizeof(T)); }

  /// Calls `body(range, place, movers)` for each range that this thread helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_range(Body body) const {
    const int first = start();
    cuda::each_range<ThisBlock>(
        tile_.flat ? 1 : bounds_.positions, tile_.movers, [&](int index, Movers movers) {
          body(range(index), shared_memory<std::remove_const_t<T>>(first + index * tile_.pitch), movers);
        });
  }

  /// Fetches what each column's span keeps, and leaves the rest of the tile as it is. Threads go across the
  /// columns first, so that their loads are adjacent.
  SOFTLY_DEVICE void load_kept(const TiledColumns& shape) const {
    constexpr int kBatch = 8;  // loads in flight, whose latencies then overlap
    const int down = max(1, ThisBlock::size() / bounds_.columns);
#pragma unroll 1
    for (int k = ThisBlock::rank(); k < bounds_.columns * down; k += ThisBlock::size()) {
      const int own = k % bounds_.columns;
      const int table = int(__umulhi(own, shape.table_reciprocal));
      const int top =
          start() + table * shape.piece_length * tile_.pitch + (own - table * shape.width) * int(sizeof(T));
      T* const column = row_start<T>(problem_, operand_, bounds_.first_row + own);
      const core::Span kept =
          core::kept_span(problem_, bounds_.first_row + own).within(bounds_.first, bounds_.positions);
      const int end = int(kept.end - bounds_.first);
#pragma unroll 1
      for (int j = int(kept.begin - bounds_.first) + k / bounds_.columns; j < end; j += kBatch * down) {
        const auto at = generate<kBatch>([&](int i) { return j + i * down < end ? j + i * down : j; });
        const auto elements = generate<kBatch>(
            [&](int i) { return column[problem_.element_offset(operand_, bounds_.first + at[i])]; });
        unrolled<kBatch>(
            [&](int i) { *shared_memory<std::remove_const_t<T>>(top + at[i] * tile_.pitch) = elements[i]; });
      }
    }
  }

  /// Asks the L2 cache for a flat tile `ahead` tiles further on.
  SOFTLY_DEVICE void prefetch_later(int ahead, const AddressRange& readable) const {
    const int bytes = range(0).count * int(sizeof(T));
    const char* const later = reinterpret_cast<const char*>(range(0).begin) + int64_t(ahead) * bytes;
    if (reinterpret_cast<uintptr_t>(later) + bytes > readable.end) return;
    for (int byte = ThisBlock::rank() * 128; byte < bytes; byte += ThisBlock::size() * 128)
      prefetch(later + byte);
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int64_t step() const {
    return problem_.dims[problem_.axis_rank].stride[operand_];
  }

  [[nodiscard]] SOFTLY_DEVICE auto range(int position) const {
    T* const begin = top_ + problem_.element_offset(operand_, bounds_.first + position);
    const auto scattered = [begin, step = step()](int j) { return begin + j * step; };
    return Range<T, decltype(scattered)>{begin, bounds_.columns * (tile_.flat ? bounds_.positions : 1),
                                         tile_.contiguous, scattered};
  }

  const RowProblem& problem_;
  Operand operand_;
  const TileLayout& tile_;
  const TileBounds& bounds_;
  T* top_;
};

}  // namespace softly::cuda
