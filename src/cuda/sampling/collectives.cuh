// Running sums and sorts of integers, by a block. All of its threads call them together, and
// each gets the result.
#pragma once

#include "cuda/rows/range.cuh"
#include "cuda/sampling/plan.hpp"

namespace softly::cuda::sampling {

SOFTLY_DEVICE int lane() { return ThisWarp::rank(); }
SOFTLY_DEVICE int warp() { return int(threadIdx.x / kWarp); }
SOFTLY_DEVICE SampleHeader& header() { return *shared_memory<SampleHeader>(); }

/// A thread's stretch of a line that the block's threads cover in turn.
struct Interval {
  uint64_t begin;
  uint64_t size;
  uint64_t total;

  [[nodiscard]] SOFTLY_DEVICE bool contains(uint64_t point) const { return point - begin < size; }
};

SOFTLY_DEVICE Interval block_scan(uint64_t size) {
  const uint64_t before = warp_exclusive_sum(size, lane());
  __syncthreads();  // the last call's totals have been read
  if (lane() == kWarp - 1) header().warp_totals[warp()] = before + size;
  __syncthreads();  // every warp reads every total
  const uint64_t other = lane() * kWarp < ThisBlock::size() ? header().warp_totals[lane()] : 0;
  return {before + warp_sum(lane() < warp() ? other : 0), size, warp_sum(other)};
}

/// The value of the one thread that `speaks`. Another barrier comes between any two calls.
template <class T>
SOFTLY_DEVICE T broadcast(bool is_source, const T& value) {
  static_assert(sizeof(T) <= sizeof(SampleHeader::broadcast));
  T* const place = reinterpret_cast<T*>(header().broadcast);
  if (is_source) *place = value;
  __syncthreads();  // the others read it
  return *place;
}

/// Gives thread i the i-th greatest of `count` different words, or 0 past the last. They are from one to as
/// many as the threads, and nobody still reads `room`.
SOFTLY_DEVICE uint64_t sort(const uint64_t* words, int count, uint64_t* room) {
  // A team counts the words that are greater than its own.
  const int shift = min(5, __clz(count - 1) - __clz(ThisBlock::size() - 1));
  const Team team{1 << shift};
  if (warp() * kWarp >> shift < count) {
    const int index = ThisBlock::rank() >> shift;
    const uint64_t own = words[min(index, count - 1)];
    int greater = 0;
#pragma unroll 4
    for (int i = team.rank(); i < count; i += team.size) greater += words[i] > own ? 1 : 0;
    greater = team.reduce(greater, Plus{});
    if (team.rank() == 0 && index < count) room[greater] = own;
  }
  __syncthreads();  // each thread takes a word that another has placed
  return ThisBlock::rank() < count ? room[threadIdx.x] : 0;
}

}  // namespace softly::cuda::sampling
