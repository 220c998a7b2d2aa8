// The teams that share a long row, in one block or a cluster: where each stands, and how they merge their
// states.
#pragma once

#include "cuda/rows/async.cuh"
#include "cuda/rows/pieces.cuh"

namespace softly::cuda {

/// Every thread of the block constructs it, and later calls merge(). Shared memory starts with its barrier.
template <class Op, int Lanes>
class PartPlace {
  using State = typename Op::State;

 public:
  int team;  // in the block
  int part;  // of the block's piece of the row
  int piece;
  int64_t row;
  bool present;   // teams past the last row stay for the shuffles, with a part of nothing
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

  /// Whether this thread speaks for the block's piece of its row.
  [[nodiscard]] SOFTLY_DEVICE bool leads() const { return present && part == 0 && Team{Lanes}.rank() == 0; }

  [[nodiscard]] SOFTLY_DEVICE bool gathers() const { return part == 0 && (blocks_ == 1 || piece == 0); }

  /// The state of all the row's parts in this block or cluster. Unless it is `for_all`, only the team that
  /// gathers() gets it, and the others need not wait.
  [[nodiscard]] SOFTLY_DEVICE State merge(const typename Op::Row& operation, const State& own,
                                          bool for_all = true) const {
    if (blocks_ * shape_.parts == 1) return own;
    State* const states = shared_memory<State>(shape_.states_offset);
    const int rank = Team{Lanes}.rank();
    if (blocks_ > 1) {
      cluster::wait();  // a block must have set up its barrier before anything is sent to it
      if (rank < (for_all ? blocks_ : 1))
        cluster::send(rank, states + piece * shape_.parts + part, own, arrived());
      if (!for_all && !gathers()) return own;
      arrived().await();
    } else {
      if (rank == 0) states[part] = own;
      __syncthreads();  // every team reads every state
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
