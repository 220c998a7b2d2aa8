// How a thread reaches the arrays and its scratch. Strategies see only lines of adjacent elements: those of
// the array itself where it has them, and else a staged copy. Strides and options thus cost no further
// kernels.
#pragma once

#include <softly/detail/scale.hpp>

#include "cpu/instruction_set.hpp"
#include "cpu/kernels/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class T>
SOFTLY_INLINE T* region(const Job& job, int thread, Region which) {
  return reinterpret_cast<T*>(job.scratch + thread * job.plan.thread_bytes + job.plan.region_offset[which]);
}

/// All of a group's rows, from end to end.
SOFTLY_INLINE Block whole_group(const Job& job, int64_t group) {
  const int64_t row = group * job.plan.group_rows;
  return {row, smaller(job.plan.group_rows, job.problem.rows - row), 0, job.problem.length};
}

/// One piece of each of those rows.
SOFTLY_INLINE Block piece_of(const Job& job, const Block& rows, int64_t piece) {
  const int64_t first = piece * job.plan.piece_length;
  return {rows.row, rows.rows, first, smaller(job.plan.piece_length, job.problem.length - first)};
}

/// A block of an operand with contiguous rows, where it lies.
template <class T>
SOFTLY_INLINE Lines<T> lines_in_place(const core::Problem& problem, core::Operand operand,
                                      const Block& block) {
  return {static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, block.row) + block.first,
          problem.dims[1].stride[operand]};
}

/// Gathers a block of the input and turns it into what the operations work on: u, in the terms of Scale.
template <class W>
[[gnu::noinline]] void stage_input(const Job& job, const Block& block, W sign, Lines<W> lines) {
  const bool across = job.plan.across;
  gather(job.problem, core::kInput, block, across, lines);
  if (sign == 1) return;
  for (int64_t line = 0; line < (across ? block.count : block.rows); ++line) {
    W* const data = lines.at(line).data;
    for (int64_t i = 0; i < (across ? block.rows : block.count); i += kLanes<W>) {
      const Vec<W> x = load(data + i, Whole{});
      store(data + i, Whole{}, larger(x, -x) == kInfinity<W> ? x : x * sign);
    }
  }
}

/// `In` is the input's type if it is read directly, and else the working type.
template <class In>
class Reader {
 public:
  using W = Work<In>;
  using Source = Lines<In>;

  Reader(const Job& job, int thread)
      : job_(job),
        slots_(region<W>(job, thread, kStagedInput)),
        sign_(detail::split_scale<W>(job.problem.scale).sign) {}

  /// The block's elements. They last until the next read into the same slot.
  [[nodiscard]] SOFTLY_INLINE Source read(const Block& block, int slot = 0) const {
    if constexpr (std::is_same_v<In, W>) {
      if (!job_.plan.direct_input) {
        const Source lines{slots_ + slot * job_.plan.block_size, job_.plan.pitch};
        stage_input(job_, block, sign_, lines);
        return lines;
      }
    }
    return lines_in_place<In>(job_.problem, core::kInput, block);
  }

  /// Asks for the cache lines that one row's elements lie in, which its neighbouring columns share.
  SOFTLY_INLINE void expect_column(int64_t row) const {
    const core::Problem& problem = job_.problem;
    const core::Array& input = problem.array[core::kInput];
    const int64_t size = core::size_of(input.dtype);
    const int64_t start = problem.row_offset(core::kInput, row) * size;
    const int64_t step = problem.dims[0].stride[core::kInput] * size;
    for (int64_t i = 0; i < problem.dims[0].extent; ++i) prefetch(input.data, start + i * step);
  }

 private:
  const Job& job_;
  W* slots_;
  W sign_;
};

/// `Out` is the output's type if it is written directly, and else the working type.
template <class Out>
class Writer {
 public:
  using W = Work<Out>;
  using Element = Out;

  Writer(const Job& job, int thread) : job_(job), staged_(region<W>(job, thread, kStagedOutput)) {}

  /// Where to put a block's results, before closing it.
  [[nodiscard]] SOFTLY_INLINE Lines<Out> open(const Block& block) const {
    if constexpr (std::is_same_v<Out, W>) {
      if (!job_.plan.direct_output) return {staged_, job_.plan.pitch};
    }
    return lines_in_place<Out>(job_.problem, core::kOutput, block);
  }

  /// Whether the stores to an open block should bypass the cache.
  [[nodiscard]] SOFTLY_INLINE bool streams() const { return job_.plan.stream && job_.plan.direct_output; }

  SOFTLY_INLINE void close(const Block& block) const {
    if (!job_.plan.direct_output) write(block, {staged_, job_.plan.pitch});
  }

  /// Writes results that the strategy has laid out as a staged block.
  SOFTLY_INLINE void write(const Block& block, Lines<W> results) const {
    scatter(job_.problem, core::kOutput, block, job_.plan.across, results, job_.plan.stream);
  }

  /// Writes one result for each of `rows`, from the lanes of result(0), result(1) and so on.
  template <class Result>
  SOFTLY_INLINE void write_per_row(const Block& rows, Result result) const {
    for (int64_t strip = 0; strip * kLanes<W> < rows.rows; ++strip) {
      store(staged_ + strip * kLanes<W>, Whole{}, result(strip));
    }
    scatter<W>(job_.problem, core::kOutput, {rows.row, rows.rows, 0, 1}, true, {staged_, 0}, false);
  }

 private:
  const Job& job_;
  W* staged_;
};

/// Shares tasks among the job's threads, and calls work(share) on each.
template <class Function>
void in_parallel(const Job& job, int64_t tasks, const Function& work) {
  const ShareFunction call = [](const void* context, const Share& share) noexcept {
    (*static_cast<const Function*>(context))(share);
  };
  run_shares(job.team, tasks, call, &work);
}

}  // namespace softly::cpu::SOFTLY_ISA
