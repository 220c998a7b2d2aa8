// The sampler's block-wide collectives on integers: a prefix sum, a broadcast and a sort. All the block's
// threads call each together.
#pragma once

#include "cuda/rows/range.cuh"
#include "cuda/sampling/plan.hpp"

namespace softly::cuda::sampling {

SOFTLY_DEVICE int lane() { return ThisWarp::rank(); }
SOFTLY_DEVICE int warp() { return int(threadIdx.x / kWarp); }
SOFTLY_DEVICE SampleHeader& header() { return *shared_memory<SampleHeader>(); }

/// One thread's result of a prefix sum: its own amount covers [begin, begin + size) of [0, total).
struct Interval {
  uint64_t begin;
  uint64_t size;
  uint64_t total;

  [[nodiscard]] SOFTLY_DEVICE bool contains(uint64_t point) const { return point - begin < size; }
};

/// The exclusive prefix sum of `size`, in the order of the threads.
SOFTLY_DEVICE Interval block_scan(uint64_t size) {
  const uint64_t before = warp_exclusive_sum(size, lane());
  __syncthreads();  // no warp may overwrite a total of the last call that another still reads
  if (lane() == kWarp - 1) header().warp_totals[warp()] = before + size;
  __syncthreads();  // no warp may read a total before it is written
  const uint64_t other = lane() * kWarp < ThisBlock::size() ? header().warp_totals[lane()] : 0;
  return {before + warp_sum(lane() < warp() ? other : 0), size, warp_sum(other)};
}

/// Gives every thread the value of the one that `is_source`. Another barrier must come between any two calls,
/// or the second could overwrite a value that a thread still reads.
template <class T>
SOFTLY_DEVICE T broadcast(bool is_source, const T& value) {
  static_assert(sizeof(T) <= sizeof(SampleHeader::broadcast));
  T* const place = reinterpret_cast<T*>(header().broadcast);
  if (is_source) *place = value;
  __syncthreads();  // no thread may read the value before it is written
  return *place;
}

/// A rank sort of `count` different words, at least one, into `room`, greatest first. Nobody may still be
/// reading that. It gives thread i the i-th, or 0 past the last.
SOFTLY_DEVICE uint64_t sort(const uint64_t* words, int count, uint64_t* room) {
  // A team finds one word's rank by counting the words that are greater.
  const int shift = max(0, min(5, __clz(count - 1) - __clz(ThisBlock::size() - 1)));
  const Team team{1 << shift};
#pragma unroll 1
  for (int first = 0; first + (warp() * kWarp >> shift) < count; first += ThisBlock::size()) {
    const int index = first + (ThisBlock::rank() >> shift);
    const uint64_t own = words[min(index, count - 1)];
    int greater = 0;
#pragma unroll 4
    for (int i = team.rank(); i < count; i += team.size) greater += words[i] > own ? 1 : 0;
    greater = team.reduce(greater, Plus{});
    if (team.rank() == 0 && index < count) room[greater] = own;
  }
  __syncthreads();  // no thread may read its word before another has placed it
  return ThisBlock::rank() < count ? room[threadIdx.x] : 0;
}

}  // namespace softly::cuda::sampling
