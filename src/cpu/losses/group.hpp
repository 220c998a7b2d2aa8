// A group of a loss's rows, and the arrays in which their per-row values are worked on as vectors.
#pragma once

#include "cpu/losses/plan.hpp"
#include "cpu/losses/tuning.hpp"
#include "cpu/rows/staging.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

using namespace core::loss;
using core::Operand;
using tuning::losses::kColumnPitch;
using tuning::losses::kGroupRows;

/// A number for each row of a group. Those past its last row are arbitrary.
template <class W>
struct alignas(kCacheLine) Numbers {
  W at[kGroupRows] = {};

  /// The rows from `r` on, one in each lane.
  [[nodiscard]] SOFTLY_INLINE Vec<W> lanes(int64_t r) const { return load(at + r, Whole{}); }
  SOFTLY_INLINE void set_lanes(int64_t r, Vec<W> v) { store(at + r, Whole{}, v); }
};

template <class W>
class Group {
 public:
  explicit Group(const LossJob& job) : job_(job), problem_(job.problem) {}

  void open(int64_t index) {
    const LossPlan& plan = job_.plan;
    const int64_t table = index / plan.table_groups;
    const int64_t first = (index - table * plan.table_groups) * plan.group_rows;
    row_ = table * problem_.dims[1].extent + first;
    rows_ = smaller(plan.group_rows, problem_.dims[1].extent - first);
    for (Operand o = 0; o < kOperandCount; ++o) {
      if (!problem_.has(o)) continue;
      starts_[o] = problem_.table_offset(o, table) + first * stride(o);
    }
  }

  [[nodiscard]] const LossJob& job() const { return job_; }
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
      const W* const data = static_cast<const W*>(array.data) + shift;
      for_each_row(operand, item, [&](int64_t r, int64_t offset) { to.at[r] = data[offset]; });
    } else {
      for_each_row(operand, item,
                   [&](int64_t r, int64_t offset) { to.at[r] = W(core::read_real(array, offset + shift)); });
    }
  }

  /// Does nothing if the operand is absent.
  [[gnu::noinline]] void write(Operand operand, int64_t item, const Numbers<W>& from) const {
    if (!problem_.has(operand)) return;
    W* const data = static_cast<W*>(problem_.array[operand].data);
    for_each_row(operand, item, [&](int64_t r, int64_t offset) { data[offset] = from.at[r]; });
  }

  /// Calls visit(r, offset) with where item `item` of each row's list lies.
  template <class Visit>
  SOFTLY_INLINE void for_each_row(Operand operand, int64_t item, Visit visit) const {
    const int64_t first = starts_[operand] + item * problem_.step[operand];
    const int64_t step = stride(operand);
    for (int64_t r = 0, end = rows_; r < end; ++r) visit(r, first + r * step);
  }

 private:
  const LossJob& job_;
  const LossProblem& problem_;
  int64_t row_ = 0;
  int64_t rows_ = 0;
  int64_t starts_[kOperandCount] = {};
};

/// One of the ids of each row in a group.
template <class W>
struct Ids {
  Numbers<W> counted;                  // 1, or 0 where it is ignored
  int64_t positions[kGroupRows] = {};  // counted from the shard's start; kIgnored where it is ignored

  static constexpr int64_t kIgnored = INT64_MIN;

  [[gnu::noinline]] void read(const Group<W>& group, int64_t item) {
    const LossProblem& problem = group.job().problem;
    const core::Array array = problem.array[kIds];
    const int64_t ignored = problem.ignore_index;
    const int64_t start = problem.vocab_start;
    group.for_each_row(kIds, item, [&](int64_t r, int64_t offset) {
      const int64_t id = core::read_count(array, offset);
      counted.at[r] = W(id != ignored);
      positions[r] = id != ignored ? id - start : kIgnored;
    });
  }

  /// Whether row `r`'s is one of the `count` classes from position `first` on.
  [[nodiscard]] SOFTLY_INLINE bool among(int64_t r, int64_t first, int64_t count) const {
    return uint64_t(positions[r]) - uint64_t(first) < uint64_t(count);
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
