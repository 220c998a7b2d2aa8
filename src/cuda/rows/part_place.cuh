// Divides a row among the teams of a block or a cluster, and merges their states. Each block has a piece
// of the row, and each of its teams a part of that piece.
#pragma once

#include "cuda/rows/async.cuh"
#include "cuda/rows/pieces.cuh"

namespace softly::cuda {

/// The blocks of a cluster, and for each merge the mbarrier that counts the states that they send each other.
struct Cluster {
  int blocks;

  /// Every thread of the block constructs it. In each merge, each block of a cluster will be sent `bytes` by
  /// each.
  SOFTLY_DEVICE Cluster(const Pieces& pieces, int bytes, int merges = 1)
      : blocks(pieces.phase == Phase::whole ? pieces.count : 1) {
    if (blocks == 1) return;
    for (int merge = 0; merge < merges && threadIdx.x == 0; ++merge) {
      arrived(merge).set_up();
      arrived(merge).expect(blocks * bytes);
    }
    cluster::arrive_started();
  }

  /// The first starts shared memory, and a second follows those of the warps' copies.
  static SOFTLY_DEVICE cluster::Mbarrier arrived(int merge = 0) {
    return {shared_memory<uint64_t>() + merge * (1 + blockDim.x / kWarp)};
  }
};

/// Which part this thread's team has. Every thread of the block constructs it, and later merges.
template <class Op>
class PartPlace {
  using State = typename Op::State;
  using Index = IndexOf<Op>;

 public:
  Team team;
  int part;  // of the block's piece of the row
  int piece;
  Index row;
  bool present;  // a team past the last row has an empty part, and stays for the shuffles
  Index first;   // the part's first position
  int count;

  SOFTLY_DEVICE PartPlace(const core::Extents& problem, const Parts& parts, const Pieces& pieces, Team team)
      : team(team),
        parts_(parts),
        pieces_(pieces),
        cluster_(pieces, parts.count * sizeof(State), Op::kMerges) {
    const BlockPlace block = BlockPlace::pieces_first(pieces);
    const int shift = log2_of(team.size);
    const int in_block = int(threadIdx.x >> shift);
    part = parts.count == 1 ? 0 : in_block;
    piece = block.piece;
    row = parts.count == 1 ? Index{block.group} * int(blockDim.x >> shift) + in_block : block.group;
    present = row < Index(problem.rows);
    row = min(row, Index(problem.rows) - 1);
    first = (Index{piece} * parts.count + part) * parts.length;
    count = present ? int(max(Index{0}, min(Index(problem.length) - first, Index{parts.length}))) : 0;
  }

  [[nodiscard]] SOFTLY_DEVICE int64_t in_row() const { return int64_t{piece} * parts_.count + part; }
  [[nodiscard]] SOFTLY_DEVICE int64_t parts_in_row() const { return int64_t{pieces_.count} * parts_.count; }

  /// Whether this team has the first part of a row.
  [[nodiscard]] SOFTLY_DEVICE bool leads() const { return present && part == 0 && piece == 0; }

  /// Whether this is the first of the teams that this launch merges.
  [[nodiscard]] SOFTLY_DEVICE bool gathers() const {
    return part == 0 && (cluster_.blocks == 1 || piece == 0);
  }

  /// Whether the team has only some of its row.
  [[nodiscard]] SOFTLY_DEVICE bool needed() const { return parts_.count > 1 || pieces_.count > 1; }

  /// Turns the team's state into the whole row's. It returns false in the first launch of a split row, which
  /// leaves its piece's state in scratch memory. Without `for_all` it also does in all but the team that
  /// gathers(), and those need not wait. Each `merge` has places of its own, since a quick block may start
  /// the second before a slow one has ended the first.
  template <class Row>
  [[nodiscard]] SOFTLY_DEVICE bool operator()(const Row& operation, State& state, bool for_all = true,
                                              int merge = 0) const {
    if (pieces_.phase == Phase::finish) {
      state = operation.earlier_state(pieces_);
      return true;
    }
    for_all &= pieces_.phase == Phase::whole;
    const bool by_parts = pieces_.states_per_row > pieces_.count;
    if (cluster_.blocks * parts_.count > 1 && !by_parts) {
      // Each team sends its state to every block through DSMEM, and all then merge in the same order.
      State* const states =
          shared_memory<State>(parts_.states_offset) + merge * cluster_.blocks * parts_.count;
      const int rank = Team{kWarp}.rank();
      if (cluster_.blocks > 1) {
        if (merge == 0) cluster::wait();  // no state may be sent to a block that has not set up its mbarrier
        if (rank < (for_all ? cluster_.blocks : 1))
          cluster::send(rank, states + piece * parts_.count + part, state, Cluster::arrived(merge));
        if (!for_all && !gathers()) return false;
        Cluster::arrived(merge).await();  // no team may read a state before it has arrived
      } else {
        if (rank == 0) states[part] = state;
        __syncthreads();  // no team may read a state before it is written
        if (!for_all && !gathers()) return false;
      }
      const int count = cluster_.blocks * parts_.count;
      // Lanes without a state add only zeros, so a small team gives the bits of a whole warp.
      state = count <= 4 ? operation.merge(Team{4}, count, [&](int i) { return states[i]; })
                         : operation.merge(Team{kWarp}, count, [&](int i) { return states[i]; });
    }
    if (pieces_.phase == Phase::reduce && present && team.rank() == 0)
      leave_state(pieces_, row, by_parts ? int(in_row()) : piece, state);
    return pieces_.phase == Phase::whole;
  }

 private:
  const Parts& parts_;
  const Pieces& pieces_;
  Cluster cluster_;
};

}  // namespace softly::cuda
