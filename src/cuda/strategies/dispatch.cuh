// From run-time choices to a kernel's template arguments.
#pragma once

#include "cuda/element_type.cuh"
#include "cuda/launch.hpp"
#include "cuda/operations/backward.cuh"
#include "cuda/operations/forward.cuh"

namespace softly::cuda {

/// Calls `body(op)` with the problem's operation, for reader R. Only the forward operation has a masked
/// reader.
template <Reader R, class Body>
void with_operation(const core::Problem& problem, Body body) {
  with_element_type(problem.array[core::kInput].dtype, [&](auto type) {
    if constexpr (R != Reader::masked) {
      if (problem.from_result()) return body(Backward<decltype(type), R>(problem));
    }
    body(Forward<decltype(type), R>(problem));
  });
}

/// Calls `body(Int<n>)` for each power of two from First to Last.
template <int First, int Last, class Body>
void with_powers_of_two(Body body) {
  body(Int<First>{});
  if constexpr (First < Last) with_powers_of_two<2 * First, Last>(body);
}

/// Calls `body(Int<n>)` for each multiple of Step up to Last.
template <int Step, int Last, class Body>
void with_multiples(Body body) {
  body(Int<Last>{});
  if constexpr (Step < Last) with_multiples<Step, Last - Step>(body);
}

template <class... Arguments>
void enqueue(void (*kernel)(Arguments...), const Grid& grid, const Launch& call,
             const Arguments&... arguments) {
  const void* addresses[] = {static_cast<const void*>(&arguments)...};
  check_blocks(call.problem.rows, call.problem.length, grid.blocks);
  launch_kernel(reinterpret_cast<const void*>(kernel), grid, call.limits, call.stream,
                const_cast<void**>(addresses));
}

/// Which group of rows and which piece of them a block has. Neighbouring blocks should be neighbours in
/// memory, and the blocks of a cluster must be.
struct BlockPlace {
  int group;
  int piece;

  static SOFTLY_DEVICE BlockPlace pieces_first(const Pieces& pieces) {
    const unsigned group = pieces.count == 1 ? index(pieces) : index(pieces) / pieces.count;
    return {int(group), int(index(pieces) - group * pieces.count)};
  }

  static SOFTLY_DEVICE BlockPlace groups_first(const Pieces& pieces) {
    const unsigned piece = pieces.count == 1 ? 0 : index(pieces) / pieces.groups;
    return {int(index(pieces) - piece * pieces.groups), int(piece)};
  }

 private:
  /// The second reading of split rows goes backwards, to meet what the first left in the L2 cache.
  static SOFTLY_DEVICE unsigned index(const Pieces& pieces) {
    return pieces.phase == Phase::finish ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  }
};

template <class State>
SOFTLY_DEVICE void leave_state(const Pieces& pieces, int64_t row, int piece, const State& state) {
  static_cast<State*>(pieces.scratch)[row * pieces.count + piece] = state;
}

template <class Op>
SOFTLY_DEVICE typename Op::Ending fetch_ending(const Pieces& pieces, int64_t row) {
  return static_cast<const typename Op::Ending*>(pieces.scratch)[row * pieces.states_per_row];
}

}  // namespace softly::cuda
