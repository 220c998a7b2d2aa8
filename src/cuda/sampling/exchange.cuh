// How the blocks of a row tell each other what they found: in rounds, each a letter of 64-bit words that some
// threads post and every block receives whole.
#pragma once

#include "cuda/sampling/collectives.cuh"

namespace softly::cuda::sampling {

/// Rounds take turns at two boxes, and need no other barrier. In each, every warp posts a word, or the block
/// posts one after a __syncthreads(). So whoever has a letter knows that nobody still reads the one before,
/// and may post the next into that box. For the same reason a block may leave once it has the last.
class ClusterExchange {
 public:
  /// Every thread of the cluster constructs it, and calls connect() before the first round.
  SOFTLY_DEVICE explicit ClusterExchange(const SamplePlan& plan) : plan_(plan) {
    if (plan.blocks == 1) return;
    if (threadIdx.x < 2) cluster::Mbarrier{header().exchange_barriers + threadIdx.x}.set_up();
    cluster::arrive_started();
  }

  SOFTLY_DEVICE void connect() const {
    if (plan_.blocks > 1) cluster::wait();  // a block must have set up its barriers before it is written to
  }

  /// All the lanes of `team` have the same word, and share the work. It goes to the first `blocks`.
  SOFTLY_DEVICE void send(Team team, int place, uint64_t word, int blocks) const {
    send_to({team.rank(), team.size}, blocks, buffer() + place, word);
  }
  SOFTLY_DEVICE void send(Team team, int place, uint64_t word) const {
    send(team, place, word, plan_.blocks);
  }

  /// This thread writes to every `step`-th block from `first`.
  struct Route {
    int first;
    int step;
  };

  /// Posts to a place outside the box, which no block may be using.
  template <class T>
  SOFTLY_DEVICE void send_to(Route route, int blocks, T* place, const T& value) const {
    if (plan_.blocks == 1) {
      if (route.first == 0) *place = value;
      return;
    }
#pragma unroll 1
    for (int rank = route.first; rank < blocks; rank += route.step)
      cluster::send(rank, place, value, barrier());
  }

  /// Ends a round, in which the cluster has posted `words`.
  SOFTLY_DEVICE const uint64_t* receive(int words) {
    if (plan_.blocks == 1) {
      __syncthreads();  // every thread reads every word
    } else {
      if (threadIdx.x == 0) barrier().expect(words * sizeof(uint64_t));
      barrier().await(round_ / 2);
    }
    const uint64_t* const received = buffer();
    ++round_;
    return received;
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE uint64_t* buffer() const {
    return shared_memory<uint64_t>(plan_.exchange_offset) + round_ % 2 * plan_.exchange_words;
  }
  [[nodiscard]] SOFTLY_DEVICE cluster::Mbarrier barrier() const {
    return {header().exchange_barriers + round_ % 2};
  }

  const SamplePlan& plan_;
  unsigned round_ = 0;
};

}  // namespace softly::cuda::sampling
