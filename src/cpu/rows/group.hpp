// A group of the rows of a loss or a divergence, the arrays in which their per-row values are worked on as
// vectors, and how threads share the groups.
#pragma once

#include "cpu/rows/plan_groups.hpp"
#include "cpu/rows/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

using core::Operand;
using tuning::kColumnPitch;
using tuning::kGroupRows;

/// A number for each row of a group. Those past its last row are arbitrary.
template <class W>
struct alignas(kCacheLine) Numbers {
  W at[kGroupRows] = {};

  /// The rows from `r` on, one in each lane.
  [[nodiscard]] SOFTLY_INLINE Vec<W> lanes(int64_t r) const { return load(at + r, Whole{}); }
  SOFTLY_INLINE void set_lanes(int64_t r, Vec<W> v) { store(at + r, Whole{}, v); }
  SOFTLY_INLINE void set_first(int64_t r, First rows, Vec<W> v) {
    rows.count == kLanes<W> ? set_lanes(r, v) : store(at + r, rows, v);
  }
};

template <class W, class Job>
class RowGroup {
  using Problem = typename Job::Problem;

 public:
  explicit RowGroup(const Job& job) : job_(job), problem_(job.problem) {}

  void open(int64_t index) {
    const GroupPlan& plan = job_.plan;
    const int64_t table = index / plan.table_groups;
    const int64_t first = (index - table * plan.table_groups) * plan.group_rows;
    row_ = table * problem_.dims[1].extent + first;
    rows_ = smaller(plan.group_rows, problem_.dims[1].extent - first);
    for (Operand o = 0; o < Problem::kOperands; ++o) {
      if (!problem_.has(o)) continue;
      starts_[o] = problem_.table_offset(o, table) + first * stride(o);
    }
  }

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] int64_t first_row() const { return row_; }
  [[nodiscard]] int64_t rows() const { return rows_; }

  /// Where the first row starts in an operand, and how far apart the rows are.
  [[nodiscard]] int64_t start(Operand operand) const { return starts_[operand]; }
  [[nodiscard]] int64_t stride(Operand operand) const { return problem_.dims[1].stride[operand]; }

  /// Calls visit(r) for each vector's worth of rows.
  template <class Visit>
  SOFTLY_INLINE void by_lanes(Visit visit) const {
    for (int64_t r = 0, end = rows_; r < end; r += kLanes<W>) visit(r);
  }

  /// Reads item `item` of each row's list, `shift` elements further on, or gives each row `if_absent`.
  [[gnu::noinline]] void read(Operand operand, int64_t item, Numbers<W>& to, double if_absent = 0,
                              int64_t shift = 0) const {
    if (!problem_.has(operand)) return by_lanes([&](int64_t r) { to.set_lanes(r, splat(W(if_absent))); });
    const core::Array array = problem_.array[operand];
    if (core::size_of(array.dtype) == sizeof(W)) {
      copy_item(operand, item, static_cast<const W*>(array.data) + shift, to.at);
    } else {
      for_each_row(operand, item,
                   [&](int64_t r, int64_t offset) { to.at[r] = W(core::read_real(array, offset + shift)); });
    }
  }

  /// Does nothing if the operand is absent.
  [[gnu::noinline]] void write(Operand operand, int64_t item, const Numbers<W>& from) const {
    if (!problem_.has(operand)) return;
    W* const data = static_cast<W*>(problem_.array[operand].data);
    if (stride(operand) == 1)
      return void(__builtin_memcpy(data + first_of(operand, item), from.at, rows_ * sizeof(W)));
    for_each_row(operand, item, [&](int64_t r, int64_t offset) { data[offset] = from.at[r]; });
  }

  /// Copies item `item` of each row's list from the operand's `data`.
  template <class From, class To>
  SOFTLY_INLINE void copy_item(Operand operand, int64_t item, const From* data, To (&to)[kGroupRows]) const {
    const From* const first = data + first_of(operand, item);
    if (std::is_same_v<From, To> && stride(operand) == 1) {
      __builtin_memcpy(to, first, rows_ * sizeof(To));
      for (size_t byte = 0; byte < rows_ * sizeof(To); byte += kCacheLine) prefetch_line(first + rows_, byte);
    } else if (stride(operand) == 0) {
      by_lanes([&, value = *first](int64_t r) {
        for_each_index<kLanes<W>>([&](int lane) { to[r + lane] = value; });
      });
    } else {
      for_each_row(operand, item, [&](int64_t r, int64_t offset) { to[r] = data[offset]; });
    }
  }

  // These two move all the items of each row's list, which has the working type.

  template <int kItems>
  void read_lists(Operand operand, Numbers<W> (&to)[kItems], int64_t shift = 0) const {
    gather_rect(lists_in(operand) + shift, lists_rect(operand, kItems), {to[0].at, kGroupRows});
  }

  template <int kItems>
  void write_lists(Operand operand, Numbers<W> (&from)[kItems]) const {
    if (problem_.has(operand))
      scatter_rect({from[0].at, kGroupRows}, lists_rect(operand, kItems), lists_in(operand), false);
  }

  /// Calls visit(r, offset) with where item `item` of each row's list lies.
  template <class Visit>
  SOFTLY_INLINE void for_each_row(Operand operand, int64_t item, Visit visit) const {
    const int64_t first = first_of(operand, item);
    const int64_t step = stride(operand);
    for (int64_t r = 0, end = rows_; r < end; ++r) visit(r, first + r * step);
  }

 private:
  [[nodiscard]] SOFTLY_INLINE int64_t first_of(Operand operand, int64_t item) const {
    return starts_[operand] + item * problem_.step[operand];
  }
  [[nodiscard]] W* lists_in(Operand operand) const {
    return static_cast<W*>(problem_.array[operand].data) + starts_[operand];
  }
  [[nodiscard]] Rect lists_rect(Operand operand, int items) const {
    return {0, 0, 0, items, rows_, problem_.step[operand], stride(operand)};
  }

  const Job& job_;
  const Problem& problem_;
  int64_t row_ = 0;
  int64_t rows_ = 0;
  int64_t starts_[Problem::kOperands] = {};
};

/// Each thread runs a Worker on the groups that it claims. Which ones those are changes no result. It starts
/// with a range of its own, which its cache may still hold from the call before, and then helps the others.
template <class Worker, class Job>
void share_groups(const Job& job) {
  const GroupPlan& plan = job.plan;
  const int ranges = job.workers.threads;
  const auto start_of = [&](int range) { return plan.groups * range / ranges; };
  struct alignas(kCacheLine) {
    int64_t group;
  } next[kMostThreads];
  for (int range = 0; range < ranges; ++range) next[range].group = start_of(range);
  run_shares(job.workers, ranges, [&](const Share& share) {
    Worker worker(job, share.thread);
    for (int turn = 0; turn < ranges; ++turn) {
      const int range = (share.thread + turn) % ranges;
      const int64_t end = start_of(range + 1);
      while (__atomic_load_n(&next[range].group, __ATOMIC_RELAXED) < end) {
        const int64_t first = __atomic_fetch_add(&next[range].group, plan.claim, __ATOMIC_RELAXED);
        for (int64_t group = first; group < smaller(first + plan.claim, end); ++group) worker.run(group);
      }
    }
  });
}

}  // namespace softly::cpu::SOFTLY_ISA
