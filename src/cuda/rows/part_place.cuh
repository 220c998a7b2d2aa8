// Divides a long row among the teams of a block or a cluster, and merges their states. Each block has a piece
// of the row, and each of its teams a part of that piece.
#pragma once

#include "cuda/rows/async.cuh"
#include "cuda/rows/pieces.cuh"

namespace softly::cuda {

/// Which part this thread's team has. Every thread of the block constructs it, and later calls merge(). In a
/// cluster, the first 8 bytes of shared memory are the mbarrier that counts the arriving states.
template <class Op, int Lanes>
class PartPlace {
  using State = typename Op::State;

 public:
  int team;  // in the block
  int part;  // of the block's piece of the row
  int piece;
  int64_t row;
  bool present;   // a team past the last row has an empty part, and stays for the shuffles
  int64_t first;  // the part's first position
  int count;

  SOFTLY_DEVICE PartPlace(const Op& op, const StagedRows& shape, const Pieces& pieces)
      : shape_(shape), blocks_(pieces.phase == Phase::whole ? pieces.count : 1) {
    const BlockPlace block = BlockPlace::pieces_first(pieces);
    team = threadIdx.x / Lanes;
    part = shape.parts == 1 ? 0 : team;
    piece = block.piece;
    row = shape.parts == 1 ? int64_t(block.group) * (blockDim.x / Lanes) + team : block.group;
    present = row < op.problem.rows;
    row = min(row, op.problem.rows - 1);
    first = (int64_t(piece) * shape.parts + part) * shape.part_length;
    count = present ? int(max(int64_t(0), min(op.problem.length - first, int64_t(shape.part_length)))) : 0;
    if (blocks_ == 1) return;
    if (threadIdx.x == 0) {
      arrived().set_up();
      arrived().expect(blocks_ * shape.parts * sizeof(State));
    }
    cluster::arrive_started();
  }

  /// Whether this is the first thread of the block's piece of its row.
  [[nodiscard]] SOFTLY_DEVICE bool leads() const { return present && part == 0 && Team{Lanes}.rank() == 0; }

  /// Whether this is the first of the teams that merge() covers.
  [[nodiscard]] SOFTLY_DEVICE bool gathers() const { return part == 0 && (blocks_ == 1 || piece == 0); }

  /// Merges the states of all the row's parts in this block or cluster. Each team sends its `own` to every
  /// block through DSMEM, and all then merge in the same order. Without `for_all`, only the team that
  /// gathers() gets the result, and the others need not wait.
  [[nodiscard]] SOFTLY_DEVICE State merge(const typename Op::Row& operation, const State& own,
                                          bool for_all = true) const {
    if (blocks_ * shape_.parts == 1) return own;
    State* const states = shared_memory<State>(shape_.states_offset);
    const int rank = Team{Lanes}.rank();
    if (blocks_ > 1) {
      cluster::wait();  // no state may be sent to a block that has not set up its mbarrier
      if (rank < (for_all ? blocks_ : 1))
        cluster::send(rank, states + piece * shape_.parts + part, own, arrived());
      if (!for_all && !gathers()) return own;
      arrived().await();  // no team may read a state before it has arrived
    } else {
      if (rank == 0) states[part] = own;
      __syncthreads();  // no team may read a state before it is written
      if (!for_all && !gathers()) return own;
    }
    return operation.merge(Team{Lanes}, blocks_ * shape_.parts, [&](int i) { return states[i]; });
  }

 private:
  static SOFTLY_DEVICE cluster::Mbarrier arrived() { return {shared_memory<uint64_t>()}; }

  const StagedRows& shape_;
  int blocks_;
};

}  // namespace softly::cuda
