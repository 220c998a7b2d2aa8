// A block's patch of a table of columns, and its tile in shared memory.
#pragma once

#include "cuda/device/run.cuh"
#include "cuda/strategies/dispatch.cuh"

namespace softly::cuda {

/// What a block has: `positions` along the axis, from `first`, of `columns` adjacent rows. Those are a strip
/// of one table, or all the columns of several.
struct Patch {
  int64_t table;
  int64_t column;
  int64_t first_row;
  int64_t first;
  int positions;
  int columns;
  int piece;

  template <class Problem>
  SOFTLY_DEVICE Patch(const Problem& problem, const TiledColumns& shape, const Pieces& pieces) {
    const BlockPlace block = BlockPlace::groups_first(pieces);
    const int64_t table_width = problem.dims[problem.axis_rank].extent;
    const int set = shape.strips == 1 ? block.group : int(unsigned(block.group) / shape.strips);
    table = int64_t(set) * shape.tables;
    column = int64_t(block.group - set * shape.strips) * shape.width;
    first_row = table * table_width + column;
    columns = int(min(int64_t(shape.tables) * shape.width,
                      shape.tables > 1 ? problem.rows - first_row : table_width - column));
    piece = block.piece;
    first = int64_t(piece) * shape.piece_length;
    positions = int(min(int64_t(shape.piece_length), problem.length - first));
  }
};

/// A block's patch in one operand, and its tile in shared memory.
template <class T, class Problem>
class ColumnTile {
 public:
  SOFTLY_DEVICE ColumnTile(const Problem& problem, Operand operand, const Tile& tile, const Patch& patch)
      : problem_(problem),
        operand_(operand),
        tile_(tile),
        patch_(patch),
        top_(static_cast<T*>(problem.array[operand].data) + problem.table_offset(operand, patch.table) +
             patch.column * step()) {}

  /// The byte in shared memory of the first element. The positions of a tile's tables follow each other.
  [[nodiscard]] SOFTLY_DEVICE int start() const { return tile_.offset + run(0).lead() * int(sizeof(T)); }

  /// Calls `body(run, place, team)` for each run that this thread helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_run(Body body) const {
    const int first = start();
    cuda::each_run<BlockCrew>(tile_.flat ? 1 : patch_.positions, tile_.movers, [&](int index, Team team) {
      body(run(index), shared_memory<std::remove_const_t<T>>(first + index * tile_.pitch), team);
    });
  }

  /// Asks the L2 cache for a flat tile `ahead` tiles further on.
  SOFTLY_DEVICE void prefetch_later(int ahead, const AddressRange& readable) const {
    const int bytes = run(0).count * int(sizeof(T));
    const char* const later = reinterpret_cast<const char*>(run(0).begin) + int64_t(ahead) * bytes;
    if (reinterpret_cast<uintptr_t>(later) + bytes > readable.end) return;
    for (int byte = BlockCrew::rank() * 128; byte < bytes; byte += BlockCrew::size() * 128)
      prefetch(later + byte);
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int64_t step() const {
    return problem_.dims[problem_.axis_rank].stride[operand_];
  }

  [[nodiscard]] SOFTLY_DEVICE auto run(int position) const {
    T* const begin = top_ + problem_.element_offset(operand_, patch_.first + position);
    const auto scattered = [begin, step = step()](int j) { return begin + j * step; };
    return Run<T, decltype(scattered)>{begin, patch_.columns * (tile_.flat ? patch_.positions : 1),
                                       tile_.contiguous, scattered};
  }

  const Problem& problem_;
  Operand operand_;
  const Tile& tile_;
  const Patch& patch_;
  T* top_;
};

}  // namespace softly::cuda
