// Moves ranges of elements between global and shared memory, at any alignment or stride. A range's copy in
// shared memory lies as far past a multiple of 16 bytes as the range does, so a pack is aligned in both or in
// neither.
#pragma once

#include "core/problem.hpp"
#include "cuda/rows/async.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

using core::Operand;

/// `count` elements in global memory: from `begin` if they are contiguous, and otherwise at `scattered(j)`.
template <class T, class Scattered>
struct Range {
  using Element = T;

  T* begin;
  int count;
  bool contiguous;
  Scattered scattered;

  [[nodiscard]] SOFTLY_DEVICE T* at(int j) const { return contiguous ? begin + j : scattered(j); }

  /// How many elements the range starts past a multiple of 16 bytes.
  [[nodiscard]] SOFTLY_DEVICE int lead() const { return contiguous ? misalignment(begin) / sizeof(T) : 0; }
};

template <class T>
SOFTLY_DEVICE auto contiguous_range(T* begin, int count) {
  const auto adjacent = [begin](int j) { return begin + j; };
  return Range<T, decltype(adjacent)>{begin, count, true, adjacent};
}

/// Where a row starts in an operand.
template <class T, class Problem>
SOFTLY_DEVICE T* row_start(const Problem& problem, Operand operand, int64_t row) {
  return static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, row);
}

/// Elements of a row, from position `first`. In a dense operand they may continue into the next rows.
template <class T, class Problem>
SOFTLY_DEVICE auto row_range(const Problem& problem, Operand operand, int64_t row, int64_t first, int count) {
  T* const start = row_start<T>(problem, operand, row);
  const auto scattered = [&problem, operand, start, first](int j) {
    return start + problem.element_offset(operand, first + j);
  };
  return Range<T, decltype(scattered)>{start + first, count, problem.contiguous_rows(operand), scattered};
}

/// The `size` adjacent threads that move one range, a power of two. Unlike a team, they may be a whole block.
struct Movers {
  int size;

  SOFTLY_DEVICE explicit Movers(int size) : size(size) {}
  SOFTLY_DEVICE Movers(Team team) : size(team.size) {}

  [[nodiscard]] SOFTLY_DEVICE int rank() const { return int(threadIdx.x) & (size - 1); }
};

/// How a range divides into a head, whole aligned packs of N elements, and a tail. The head and the tail are
/// "loose", and move element by element. A scattered range is all head.
template <int N>
struct Packing {
  int head;
  int packs;
  int loose;  // the elements of the head and the tail

  /// Touches no element outside the range.
  template <class Range>
  static SOFTLY_DEVICE Packing exact(const Range& range) {
    const int head = range.contiguous ? min(-range.lead() & (N - 1), range.count) : range.count;
    const int packs = unsigned(range.count - head) / N;
    return {head, packs, range.count - packs * N};
  }

  /// Only packs, which may hang over the range's ends, if they stay inside `readable`. Otherwise it is
  /// exact().
  template <class Range>
  static SOFTLY_DEVICE Packing covering(const Range& range, const AddressRange& readable) {
    const int packs = unsigned(range.lead() + range.count + N - 1) / N;
    const auto first = reinterpret_cast<uintptr_t>(range.begin - range.lead());
    const bool inside =
        range.contiguous && range.count > 0 && first >= readable.begin && first + packs * 16 <= readable.end;
    return inside ? Packing{-range.lead(), packs, 0} : exact(range);
  }

  /// Calls `body(j)` with the first element of each of this lane's packs.
  template <int Unroll, class Body>
  SOFTLY_DEVICE void each_pack(Movers movers, Body body) const {
#pragma unroll(Unroll)
    for (int j = head + movers.rank() * N; j < head + packs * N; j += movers.size * N) body(j);
  }

  [[nodiscard]] SOFTLY_DEVICE int loose_element(int k) const { return k < head ? k : k + packs * N; }

  /// Calls `body(j)` for each of this lane's loose elements.
  template <class Body>
  SOFTLY_DEVICE void each_loose(Movers movers, Body body) const {
#pragma unroll 1
    for (int k = movers.rank(); k < loose; k += movers.size) body(loose_element(k));
  }
};

/// ThisWarp and ThisBlock name the threads that fill and empty a tile together.
struct ThisWarp {
  static SOFTLY_DEVICE int rank() { return threadIdx.x % kWarp; }
  static SOFTLY_DEVICE int size() { return kWarp; }
  static SOFTLY_DEVICE void sync() { __syncwarp(); }
};

struct ThisBlock {
  static SOFTLY_DEVICE int rank() { return int(threadIdx.x); }
  static SOFTLY_DEVICE int size() { return int(blockDim.x); }
  static SOFTLY_DEVICE void sync() { __syncthreads(); }
};

/// Copies ranges to shared memory, by TMA, cp.async or plain loads. All the `Threads` construct it and call
/// finish(). Between the two, any movers among them may add() ranges. A copy may also overwrite the bytes up
/// to the nearest multiples of 16 around its place.
template <class Threads>
class Loader {
 public:
  SOFTLY_DEVICE Loader(Copy copy, bulk::Mbarrier barrier) : copy_(copy), barrier_(barrier) {
    if (copy_ != Copy::bulk) return;
    if (Threads::rank() == 0) barrier_.set_up();
    Threads::sync();  // no copy may report to an mbarrier that is not set up
  }

  template <class Range, class T>
  SOFTLY_DEVICE void add(const Range& range, T* place, Movers movers, const AddressRange& readable) const {
    constexpr int kWidth = kPack<T>;
    const auto packing = Packing<kWidth>::covering(range, readable);
    if (copy_ == Copy::bulk) {
      if (movers.rank() == 0 && packing.packs > 0)
        bulk::load(place + packing.head, range.begin + packing.head, packing.packs * 16, barrier_);
    } else if (copy_ == Copy::asynchronous) {
      packing.template each_pack<1>(movers, [&](int j) { start_copy(place + j, range.begin + j); });
    } else {
      packing.template each_pack<kBatch>(
          movers, [&](int j) { store_shared(place + j, load<kWidth>(range.begin + j)); });
    }
#pragma unroll 1
    for (int k = movers.rank(); k < packing.loose; k += kBatch * movers.size) {
      const auto j = generate<kBatch>([&](int i) {
        return packing.loose_element(k + i * movers.size < packing.loose ? k + i * movers.size : k);
      });
      const auto addresses = generate<kBatch>([&](int i) { return range.at(j[i]); });
      const auto elements = generate<kBatch>([&](int i) { return *addresses[i]; });
      unrolled<kBatch>([&](int i) { place[j[i]] = elements[i]; });
    }
  }

  /// Waits for the copies. Afterwards each of the `Threads` may read every range.
  SOFTLY_DEVICE void finish() const {
    if (copy_ != Copy::bulk) await_copies();
    // No thread may read what another still copies, and the mbarrier must not be sealed before an expect().
    Threads::sync();
    if (copy_ != Copy::bulk) return;
    if (Threads::rank() == 0) barrier_.seal();
    barrier_.await();
  }

 private:
  static constexpr int kBatch = 4;  // plain loads in flight, whose latencies then overlap

  Copy copy_;
  bulk::Mbarrier barrier_;
};

/// With it a warp copies ranges from shared memory to global memory, and writes no byte outside them. It is
/// used like a Loader.
class Storer {
 public:
  SOFTLY_DEVICE explicit Storer(Copy copy) : bulk_(copy == Copy::bulk) {
    if (bulk_) bulk::publish();
    ThisWarp::sync();  // no thread may copy out a result before another has written it
  }

  template <class Range, class T>
  SOFTLY_DEVICE void add(const Range& range, const T* place, Movers movers) const {
    const auto packing = Packing<kPack<T>>::exact(range);
    if (!bulk_) {
      packing.template each_pack<1>(movers,
                                    [&](int j) { store(range.begin + j, load<kPack<T>>(place + j)); });
    } else if (movers.rank() == 0 && packing.packs > 0) {
      bulk::store(range.begin + packing.head, place + packing.head, packing.packs * 16);
    }
    packing.each_loose(movers, [&](int j) { *range.at(j) = place[j]; });
  }

  SOFTLY_DEVICE void finish() const {
    if (bulk_) bulk::await_stores();
  }

 private:
  bool bulk_;
};

/// Deals `count` ranges to a warp's lanes, `threads` of them to each: calls `body(index, movers)`.
template <class Body>
SOFTLY_DEVICE void each_range(int count, int threads, Body body) {
  const int shift = log2_of(threads);
#pragma unroll 1
  for (int index = ThisWarp::rank() >> shift; index < count; index += kWarp >> shift)
    body(index, Movers{threads});
}

}  // namespace softly::cuda
