// The three passes over a piece of a row (find its maximum, sum its terms, write its results), and sweep(),
// which fuses any of them into one loop.
//
// A pass visits the vectors at offsets 0, step, 2 * step, ... below its `end`: one by visit(offset, mask), or
// several whole ones by visit_many(). Along a row the step is one vector and the last may be partial; down a
// tile of columns it is the tile's pitch. A pass reads from a source, which is anything with get(offset,
// mask).
#pragma once

#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/machine.hpp"
#include "cpu/simd/memory.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A matrix in memory: lines of adjacent elements, each `pitch` elements after the one before. As a source,
/// it gives the first line.
template <class T>
struct Lines {
  T* data = nullptr;
  int64_t pitch = 0;

  [[nodiscard]] SOFTLY_INLINE Lines at(int64_t line, int64_t offset = 0) const {
    return {data + line * pitch + offset, pitch};
  }

  template <class Mask>
  [[nodiscard]] SOFTLY_INLINE Vec<T> get(int64_t offset, Mask mask) const {
    return load(data + offset, mask);
  }

  template <class Mask>
  SOFTLY_INLINE void put(int64_t offset, Mask mask, Vec<T> v) const {
    store(data + offset, mask, v);
  }

  /// Prefetches the element `distance` past `offset`.
  SOFTLY_INLINE void prefetch(int64_t offset, int64_t distance) const {
    prefetch_line(data + offset, distance * int64_t{sizeof(T)});
  }
};

/// Takes the place of Lines where the terms are not to be kept.
struct Nowhere {
  SOFTLY_INLINE void put(int64_t /*offset*/, auto /*mask*/, auto /*v*/) const {}
};

/// The two directions of a sweep: along a row, or down adjacent columns with a column in each lane.
template <class W>
struct Along {
  static constexpr int64_t size = kLanes<W>;
};
struct Down {
  int64_t size;
};

/// The first pass finds each lane's maximum. It does nothing for an operation that needs none.
template <class Op, class Source>
struct FindMax {
  Source source;
  int64_t end;
  typename Op::V max = splat(Format<typename Op::W>::kLowest);

  template <class Mask>
  SOFTLY_INLINE void visit(int64_t i, Mask mask) {
    if constexpr (Op::kNeedsMax) max = larger(source.get(i, mask), max);
  }

  // A NaN may hide its neighbours here, which is harmless: it makes the whole row NaN.
  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t i, int64_t step) {
    if constexpr (Op::kNeedsMax) {
      for_each_index<kCount, 4>([&](int first) {
        const auto get = [&](int k) { return source.get(i + (first + k) * step, Whole{}); };
        max = larger(larger(larger(get(0), get(1)), larger(get(2), get(3))), max);
      });
    }
  }
};

/// Adding in fours makes a serial sum a quarter as long.
template <class Term>
SOFTLY_INLINE auto sum_of_four(Term term) {
  return (term(0) + term(1)) + (term(2) + term(3));
}

/// The second pass sums each lane's terms. It stores the weights in `kept` too, if the operation makes its
/// results from them.
template <class Op, class Source, class Kept>
struct SumTerms {
  using Sums = typename Op::Sums;

  Op op;
  Source source;
  int64_t end;
  typename Op::V max;
  Kept kept;
  bool one_by_one;  // a short piece adds in the order of softmax's ShortRows, so that both give the same bits
  Sums sums{};

  template <class Mask>
  SOFTLY_INLINE void visit(int64_t i, Mask mask) {
    const Sums terms = op.terms(source.get(i, mask), max);
    if constexpr (Op::kKeepsTerms) kept.put(i, mask, terms.at[0]);
    sums = sums + terms;
  }

  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t i, int64_t step) {
    Sums terms[kCount];
    for_each_index<kCount>([&](int k) { terms[k] = op.terms(source.get(i + k * step, Whole{}), max); });
    if constexpr (Op::kKeepsTerms) {
      for_each_index<kCount>([&](int k) { kept.put(i + k * step, Whole{}, terms[k].at[0]); });
    }
    if (one_by_one) return for_each_index<kCount>([&](int k) { sums = sums + terms[k]; });
    for_each_index<kCount, 4>(
        [&](int first) { sums = sums + sum_of_four([&](int k) { return terms[first + k]; }); });
  }
};

template <class Op, class Step, class Source, class Kept>
SOFTLY_INLINE SumTerms<Op, Source, Kept> sum_of_terms(const Op& op, Step step, const Source& source,
                                                      int64_t end, typename Op::V max, const Kept& kept) {
  return {op,  source, end,
          max, kept,   !std::is_same_v<Step, Down> && end <= tuning::kShortRowVectors * step.size};
}

/// The third pass stores the values of `source` to `to`.
template <class Source, class Out>
struct Write {
  Source source;
  Out* to;
  int64_t end;
  int64_t start = 0;
  bool streams = false;  // whole vectors get non-temporal stores, which need align() first

  /// How many elements come before the first aligned address.
  [[nodiscard]] SOFTLY_INLINE int misaligned_head() const {
    return int(-reinterpret_cast<uintptr_t>(to) / sizeof(Out) % kLanes<Out>);
  }

  SOFTLY_INLINE void skip(int count) {
    start += count;
    end -= count;
  }

  /// Peels those elements off and writes them, so that no later store straddles two cache lines. A result
  /// does not depend on its lane, so no bit changes.
  SOFTLY_INLINE void align() {
    const int head = int(smaller<int64_t>(misaligned_head(), end));
    if (head != 0) visit(0, First{head});
    skip(head);
  }

  template <class Mask>
  SOFTLY_INLINE void visit(int64_t i, Mask mask) {
    const Vec<Out> v = source.get(start + i, mask);
    if (std::is_same_v<Mask, Whole> && streams) {
      store_non_temporal(to + start + i, narrow<Out>(v));
    } else {
      store(to + start + i, mask, v);
    }
  }

  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t i, int64_t step) {
    Stored<Out> many[kCount];
    Out* const first = to + start + i;
    for_each_index<kCount>([&](int k) { many[k] = narrow<Out>(source.get(start + i + k * step, Whole{})); });
    if (streams) {
      for_each_index<kCount>([&](int k) { store_non_temporal(first + k * step, many[k]); });
    } else {
      for_each_index<kCount>([&](int k) { __builtin_memcpy(first + k * step, &many[k], sizeof many[k]); });
    }
  }
};

/// The source of an operation's results.
template <class Op, class Source>
struct Results {
  Op op;
  typename Op::Ending ending;
  Source values;

  template <class Mask>
  [[nodiscard]] SOFTLY_INLINE auto get(int64_t i, Mask mask) const {
    return op.result(ending, values.get(i, mask));
  }
};

/// The pass that turns `values` into results.
template <class Op, class Source, class Out>
SOFTLY_INLINE Write<Results<Op, Source>, Out> write_results(const Op& op, const typename Op::Ending& ending,
                                                            const Source& values, Out* to, int64_t end) {
  return {{op, ending, values}, to, end};
}

/// Prefetches kCount vectors from offset `i` on. GCC takes a function that only prefetches to do nothing, and
/// drops the calls to it, so this must not stand alone in a lambda.
template <int kCount, class Source>
SOFTLY_INLINE void prefetch_vectors(const Source& source, int64_t i, int64_t step) {
  constexpr int kVectorsPerLine = kCacheLine / sizeof(Stored<std::remove_pointer_t<decltype(source.data)>>);
#pragma GCC unroll 8
  for (int k = 0; k < kCount; k += kVectorsPerLine) source.prefetch(0, i + k * step);
}

/// A pass that prefetches the elements `distance` ahead. It runs beside one whose arithmetic hides the wait.
template <class Source>
struct Prefetch {
  Source source;
  int64_t end;
  int64_t distance;

  template <class Mask>
  SOFTLY_INLINE void visit(int64_t i, Mask /*mask*/) {
    source.prefetch(i, distance);
  }

  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t i, int64_t step) {
    prefetch_vectors<kCount>(source, i + distance, step);
  }
};

/// Runs passes from offset `i` to the `end` that they share, in one loop and in the order given.
template <class Step, class... Passes>
SOFTLY_INLINE void sweep_from(int64_t i, int64_t end, Step step, Passes&... passes) {
  for (; i + 4 * step.size <= end; i += 4 * step.size) (passes.template visit_many<4>(i, step.size), ...);
#pragma GCC unroll 1
  for (; i + step.size <= end; i += step.size) (passes.visit(i, Whole{}), ...);
  if constexpr (!std::is_same_v<Step, Down>) {
    if (i < end) (passes.visit(i, First{int(end & (step.size - 1))}), ...);
  }
}

/// Runs passes that have the same end.
template <class Step, class Pass, class... Others>
SOFTLY_INLINE void sweep(Step step, Pass&& pass, Others&&... others) {
  sweep_from(0, pass.end, step, pass, others...);
}

/// The maximum of each lane.
template <class Op, class Step, class Source>
SOFTLY_INLINE typename Op::V find_max(Step step, const Source& source, int64_t end) {
  FindMax<Op, Source> find{source, end};
  sweep(step, find);
  return find.max;
}

}  // namespace softly::cpu::SOFTLY_ISA
