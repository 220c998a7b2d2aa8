// Moves runs of elements between global and shared memory, at any alignment or stride. A run's copy in shared
// memory lies as far past a multiple of 16 bytes as the run does, so a pack is aligned in both or in neither.
#pragma once

#include "core/problem.hpp"
#include "cuda/rows/async.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

using core::Operand;

/// `count` elements in global memory: from `begin` if they are contiguous, and otherwise at `scattered(j)`.
template <class T, class Scattered>
struct Run {
  using Element = T;

  T* begin;
  int count;
  bool contiguous;
  Scattered scattered;

  [[nodiscard]] SOFTLY_DEVICE T* at(int j) const { return contiguous ? begin + j : scattered(j); }

  /// How many elements the run lies past a multiple of 16 bytes.
  [[nodiscard]] SOFTLY_DEVICE int lead() const { return contiguous ? misalignment(begin) / sizeof(T) : 0; }
};

template <class T>
SOFTLY_DEVICE auto contiguous_run(T* begin, int count) {
  const auto adjacent = [begin](int j) { return begin + j; };
  return Run<T, decltype(adjacent)>{begin, count, true, adjacent};
}

/// Where a row starts in an operand.
template <class T, class RowProblem>
SOFTLY_DEVICE T* row_start(const RowProblem& problem, Operand operand, int64_t row) {
  return static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, row);
}

/// Elements of a row, from position `first`. In a dense operand they may run on into the next rows.
template <class T, class RowProblem>
SOFTLY_DEVICE auto row_run(const RowProblem& problem, Operand operand, int64_t row, int64_t first,
                           int count) {
  T* const start = row_start<T>(problem, operand, row);
  const auto scattered = [&problem, operand, start, first](int j) {
    return start + problem.element_offset(operand, first + j);
  };
  return Run<T, decltype(scattered)>{start + first, count, problem.contiguous_rows(operand), scattered};
}

/// A run cut into a head, whole aligned packs of N elements, and a tail. A scattered run is all head.
template <int N>
struct Cut {
  int head;
  int packs;
  int loose;  // the elements of the head and the tail

  template <class Run>
  static SOFTLY_DEVICE Cut exact(const Run& run) {
    const int head = run.contiguous ? min(-run.lead() & (N - 1), run.count) : run.count;
    const int packs = unsigned(run.count - head) / N;
    return {head, packs, run.count - packs * N};
  }

  /// Packs that hang over the run's ends and leave nothing loose, if that stays inside `readable`.
  template <class Run>
  static SOFTLY_DEVICE Cut covering(const Run& run, const AddressRange& readable) {
    const int packs = unsigned(run.lead() + run.count + N - 1) / N;
    const auto first = reinterpret_cast<uintptr_t>(run.begin - run.lead());
    const bool inside =
        run.contiguous && run.count > 0 && first >= readable.begin && first + packs * 16 <= readable.end;
    return inside ? Cut{-run.lead(), packs, 0} : exact(run);
  }

  /// Calls `body(j)` with the first element of each of this lane's packs.
  template <int Unroll, class Body>
  SOFTLY_DEVICE void each_pack(Team team, Body body) const {
#pragma unroll(Unroll)
    for (int j = head + team.rank() * N; j < head + packs * N; j += team.size * N) body(j);
  }

  [[nodiscard]] SOFTLY_DEVICE int loose_element(int k) const { return k < head ? k : k + packs * N; }

  /// Calls `body(j)` for each of this lane's loose elements.
  template <class Body>
  SOFTLY_DEVICE void each_loose(Team team, Body body) const {
#pragma unroll 1
    for (int k = team.rank(); k < loose; k += team.size) body(loose_element(k));
  }
};

/// The threads that fill and empty a tile together.
struct WarpCrew {
  static SOFTLY_DEVICE int rank() { return threadIdx.x % kWarp; }
  static SOFTLY_DEVICE int size() { return kWarp; }
  static SOFTLY_DEVICE void sync() { __syncwarp(); }
};

struct BlockCrew {
  static SOFTLY_DEVICE int rank() { return int(threadIdx.x); }
  static SOFTLY_DEVICE int size() { return int(blockDim.x); }
  static SOFTLY_DEVICE void sync() { __syncthreads(); }
};

/// Copies runs to shared memory. The whole crew constructs it and calls finish(); between the two, any team
/// of the crew may add() runs. A run may spill to the multiples of 16 bytes around its place.
template <class Crew>
class Loader {
 public:
  SOFTLY_DEVICE Loader(Copy copy, ByteBarrier barrier) : copy_(copy), barrier_(barrier) {
    if (copy_ != Copy::bulk) return;
    if (Crew::rank() == 0) barrier_.set_up();
    Crew::sync();  // no copy may report to a barrier that is not set up
  }

  template <class Run, class T>
  SOFTLY_DEVICE void add(const Run& run, T* place, Team team, const AddressRange& readable) const {
    constexpr int kWidth = kPack<T>;
    const auto cut = Cut<kWidth>::covering(run, readable);
    if (copy_ == Copy::bulk) {
      if (team.rank() == 0 && cut.packs > 0)
        bulk::load(place + cut.head, run.begin + cut.head, cut.packs * 16, barrier_);
    } else if (copy_ == Copy::asynchronous) {
      cut.template each_pack<1>(team, [&](int j) { start_copy(place + j, run.begin + j); });
    } else {
      cut.template each_pack<kBatch>(team,
                                     [&](int j) { store_shared(place + j, load<kWidth>(run.begin + j)); });
    }
#pragma unroll 1
    for (int k = team.rank(); k < cut.loose; k += kBatch * team.size) {
      const auto j = generate<kBatch>(
          [&](int i) { return cut.loose_element(k + i * team.size < cut.loose ? k + i * team.size : k); });
      const auto addresses = generate<kBatch>([&](int i) { return run.at(j[i]); });
      const auto elements = generate<kBatch>([&](int i) { return *addresses[i]; });
      unrolled<kBatch>([&](int i) { place[j[i]] = elements[i]; });
    }
  }

  /// Afterwards every thread of the crew may read every run.
  SOFTLY_DEVICE void finish() const {
    if (copy_ != Copy::bulk) await_copies();
    Crew::sync();  // threads read each other's elements, and the barrier must know of every copy
    if (copy_ != Copy::bulk) return;
    if (Crew::rank() == 0) barrier_.seal();
    barrier_.await();
  }

 private:
  static constexpr int kBatch = 4;  // plain loads block, so this many go at once

  Copy copy_;
  ByteBarrier barrier_;
};

/// Copies finished runs from shared memory, and not a byte more. It is used like a Loader.
template <class Crew>
class Storer {
 public:
  SOFTLY_DEVICE explicit Storer(Copy copy) : bulk_(copy == Copy::bulk) {
    if (bulk_) bulk::publish();
    Crew::sync();  // threads write out each other's results
  }

  template <class Run, class T>
  SOFTLY_DEVICE void add(const Run& run, const T* place, Team team) const {
    const auto cut = Cut<kPack<T>>::exact(run);
    if (!bulk_) {
      cut.template each_pack<1>(team, [&](int j) { store(run.begin + j, load<kPack<T>>(place + j)); });
    } else if (team.rank() == 0 && cut.packs > 0) {
      bulk::store(run.begin + cut.head, place + cut.head, cut.packs * 16);
    }
    cut.each_loose(team, [&](int j) { *run.at(j) = place[j]; });
  }

  SOFTLY_DEVICE void finish() const {
    if (bulk_) bulk::await_stores();
  }

 private:
  bool bulk_;
};

/// Shares `count` runs among the crew's teams of `movers` threads: calls `body(index, team)`.
template <class Crew, class Body>
SOFTLY_DEVICE void each_run(int count, int movers, Body body) {
  const int shift = __ffs(movers) - 1;
#pragma unroll 1
  for (int index = Crew::rank() >> shift; index < count; index += Crew::size() >> shift)
    body(index, Team{movers});
}

}  // namespace softly::cuda
