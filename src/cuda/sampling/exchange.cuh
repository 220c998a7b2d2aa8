// How the blocks of the sampler's cluster share what they find: an all-gather through distributed shared
// memory (DSMEM). In each round some threads send 64-bit words, and every block receives all of them.
#pragma once

#include "cuda/sampling/collectives.cuh"

namespace softly::cuda::sampling {

/// Rounds alternate between two buffers, each with an mbarrier that counts its bytes, and need no other
/// barrier. In each round every warp sends a word, or the block sends one after a __syncthreads(). So a
/// thread that has received round n knows that nobody still reads round n - 1, and may send round n + 1 into
/// that buffer. For the same reason a block may exit once it has received the last round.
class ClusterExchange {
 public:
  /// Every thread of the cluster constructs it, and calls connect() before the first round.
  SOFTLY_DEVICE explicit ClusterExchange(const SamplePlan& plan) : plan_(plan) {
    if (plan.blocks == 1) return;
    if (threadIdx.x < 2) cluster::Mbarrier{header().exchange_barriers + threadIdx.x}.set_up();
    cluster::arrive_started();
  }

  SOFTLY_DEVICE void connect() const {
    if (plan_.blocks > 1) cluster::wait();  // nothing may be sent to a block before it sets up its mbarriers
  }

  /// Sends `word` to `place` in the buffer of the first `blocks`. All the lanes of `team` have the same word,
  /// and each serves some of the blocks.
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

  /// Sends to any place in shared memory. If that is not in the buffer, no block may be using it.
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

  /// Ends a round in which the cluster has sent `words` in all, and gives this block's buffer.
  SOFTLY_DEVICE const uint64_t* receive(int words) {
    if (plan_.blocks == 1) {
      __syncthreads();  // no thread may read a word before it is written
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
