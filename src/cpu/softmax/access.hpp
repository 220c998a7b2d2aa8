// The readers and the writer, through which a strategy reaches a pass's arrays. A strategy sees only lines of
// adjacent elements: the array's own where it has them, and else a staged copy with the options applied.
// Strides and options thus cost no further kernels.
#pragma once

#include "cpu/rows/gradients.hpp"
#include "cpu/softmax/options.hpp"
#include "cpu/softmax/plan.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// The same lines of two arrays, as a source of pairs.
template <class T>
struct PairedLines : Lines<T> {
  Lines<T> second;

  [[nodiscard]] SOFTLY_INLINE PairedLines at(int64_t line, int64_t offset = 0) const {
    return {Lines<T>::at(line, offset), second.at(line, offset)};
  }

  [[nodiscard]] SOFTLY_INLINE Bundle<Work<T>, 2> get(int64_t offset, Whole mask) const {
    return {Lines<T>::get(offset, mask), second.get(offset, mask)};
  }

  /// The other lanes are 0, which changes no sum.
  [[nodiscard]] SOFTLY_INLINE Bundle<Work<T>, 2> get(int64_t offset, First mask) const {
    return {widen<T>(load_first(this->data + offset, mask, Stored<T>{})),
            widen<T>(load_first(second.data + offset, mask, Stored<T>{}))};
  }

  SOFTLY_INLINE void prefetch(int64_t offset, int64_t distance) const {
    Lines<T>::prefetch(offset, distance);
    second.prefetch(offset, distance);
  }
};

template <class T>
SOFTLY_INLINE T* region(const SoftmaxJob& job, int thread, Region which) {
  return reinterpret_cast<T*>(job.scratch + thread * job.plan.thread_bytes + job.plan.region_offset[which]);
}

/// All of a group's rows, from end to end.
SOFTLY_INLINE Tile whole_group(const SoftmaxJob& job, int64_t group) {
  const int64_t row = group * job.plan.group_rows;
  return {row, smaller(job.plan.group_rows, job.problem.rows - row), 0, job.problem.length};
}

/// One piece of each of those rows.
SOFTLY_INLINE Tile piece_of(const SoftmaxJob& job, const Tile& rows, int64_t piece) {
  const int64_t first = piece * job.plan.piece_length;
  return {rows.row, rows.rows, first, smaller(job.plan.piece_length, job.problem.length - first)};
}

/// Finds the tiles of an operand with contiguous rows. It keeps what it needs of the problem at hand, which
/// a kernel would otherwise load again after every store.
template <class T>
class InPlace {
 public:
  SOFTLY_INLINE InPlace(const core::RowProblem& problem, core::Operand operand)
      : uneven_((problem.evenly_spaced >> operand & 1) != 0 ? nullptr : &problem),
        operand_(operand),
        rows_{static_cast<T*>(problem.array[operand].data), problem.dims[1].stride[operand]} {}

  [[nodiscard]] SOFTLY_INLINE Lines<T> operator()(const Tile& tile) const {
    if (uneven_) [[unlikely]]
      return lines_in_place<T>(*uneven_, operand_, tile);
    return rows_.at(tile.row, tile.first);
  }

 private:
  const core::RowProblem* uneven_;
  core::Operand operand_;
  Lines<T> rows_;
};

template <class W>
SOFTLY_INLINE MaskedTile<W> masked_tile(const SoftmaxJob& job, int thread, const Tile& tile) {
  return {job.problem, job.plan, tile, region<core::Span>(job, thread, kSpans)};
}

/// Gathers a tile of the input and turns it into logits.
template <class W>
[[gnu::noinline]] void stage_input(const SoftmaxJob& job, int thread, const Tile& tile, W* lines) {
  const MaskedTile<W> masked = masked_tile<W>(job, thread, tile);
  TileOptions<W>(job.problem, masked, region<W>(job, thread, kSpare)).make_logits(lines);
}

/// Gathers a tile of the input and of its partner.
template <class W>
[[gnu::noinline]] void stage_pairs(const SoftmaxJob& job, int thread, const Tile& tile, W* first, W* second) {
  const MaskedTile<W> masked = masked_tile<W>(job, thread, tile);
  const auto stage = [&](core::Operand operand, W* lines, W if_excluded) {
    masked.gather(operand, lines);
    if (excludes(job.problem)) masked.exclude(lines, if_excluded);
  };
  stage(core::kInput, first, kExcluded<W>);
  if (second != first) stage(partner(job.problem), second, 0);
}

/// Finishes a tile's results, if they are a gradient that needs it, and scatters them.
template <class W>
[[gnu::noinline]] void unstage_output(const SoftmaxJob& job, int thread, const Tile& tile, Lines<W> results) {
  if (finishes_gradient(job.problem)) {
    const MaskedTile<W> masked = masked_tile<W>(job, thread, tile);
    TileOptions<W>(job.problem, masked, region<W>(job, thread, kSpare)).finish_gradient(results.data);
  }
  scatter(job.problem, core::kOutput, tile, job.plan.across, results, job.plan.stream);
}

/// Gives a strategy the logits. `In` is the input's type if it is read directly, and else the working type.
template <class In>
class Reader {
 public:
  using W = Work<In>;
  using Source = Lines<In>;

  Reader(const SoftmaxJob& job, int thread)
      : job_(job),
        thread_(thread),
        direct_(job.plan.direct_input),
        input_(job.problem, core::kInput),
        slots_(region<W>(job, thread, kStagedInput)) {}

  /// The tile's elements. They last until the next read into the same slot.
  [[nodiscard]] SOFTLY_INLINE Source read(const Tile& tile, int slot = 0) const {
    if constexpr (std::is_same_v<In, W>) {
      if (!direct_) {
        const Source lines = staged(slot);
        stage_input(job_, thread_, tile, lines.data);
        return lines;
      }
    }
    return in_place(tile);
  }

  /// The same for a kernel that knows that the input is read directly.
  [[nodiscard]] SOFTLY_INLINE Source in_place(const Tile& tile) const { return input_(tile); }

  /// What was last staged in a slot.
  [[nodiscard]] SOFTLY_INLINE Lines<W> staged(int slot) const {
    return {slots_ + slot * job_.plan.slot_size, job_.plan.pitch};
  }

 private:
  const SoftmaxJob& job_;
  int thread_;
  bool direct_;
  InPlace<In> input_;
  W* slots_;
};

/// The same for the operations that read pairs, which they do only in the working type.
template <class W>
class PairReader {
 public:
  using Source = PairedLines<W>;

  PairReader(const SoftmaxJob& job, int thread)
      : job_(job),
        thread_(thread),
        partner_(partner(job.problem)),
        first_(job.problem, core::kInput),
        second_(job.problem, partner_) {}

  [[nodiscard]] SOFTLY_INLINE Source read(const Tile& tile, int slot = 0) const {
    if (job_.plan.direct_input) return in_place(tile);
    const Source lines = staged(slot);
    stage_pairs(job_, thread_, tile, lines.data, lines.second.data);
    return lines;
  }

  [[nodiscard]] SOFTLY_INLINE Source in_place(const Tile& tile) const {
    return {first_(tile), second_(tile)};
  }

  [[nodiscard]] SOFTLY_INLINE Source staged(int slot) const {
    const auto in = [&](Region slots) {
      return Lines<W>{region<W>(job_, thread_, slots) + slot * job_.plan.slot_size, job_.plan.pitch};
    };
    return {in(kStagedInput), in(partner_ == core::kInput ? kStagedInput : kStagedPartner)};
  }

 private:
  const SoftmaxJob& job_;
  int thread_;
  core::Operand partner_;
  InPlace<W> first_;
  InPlace<W> second_;
};

/// Takes the results. `Out` is the output's type if it is written directly, and else the working type.
template <class Out>
class Writer {
 public:
  using W = Work<Out>;
  using Element = Out;

  Writer(const SoftmaxJob& job, int thread)
      : job_(job),
        thread_(thread),
        direct_(job.plan.direct_output),
        streams_(direct_ && job.plan.stream),
        output_(job.problem, core::kOutput),
        staged_(region<W>(job, thread, kStagedOutput)) {}

  /// Where to put a tile's results, before closing it.
  [[nodiscard]] SOFTLY_INLINE Lines<Out> open(const Tile& tile) const {
    if constexpr (std::is_same_v<Out, W>) {
      if (!direct_) return {staged_, job_.plan.pitch};
    }
    return output_(tile);
  }

  /// Whether the stores to an open tile should be non-temporal.
  [[nodiscard]] SOFTLY_INLINE bool streams() const { return streams_; }

  SOFTLY_INLINE void close(const Tile& tile) const {
    if (!direct_) write(tile, {staged_, job_.plan.pitch});
  }

  /// Writes results that the strategy has laid out as a staged tile.
  SOFTLY_INLINE void write(const Tile& tile, Lines<W> results) const {
    unstage_output(job_, thread_, tile, results);
  }

  /// Writes one result for each of `rows`, from the lanes of result(0), result(1) and so on.
  template <class Result>
  SOFTLY_INLINE void write_per_row(const Tile& rows, Result result) const {
    for (int64_t set = 0; set * kLanes<W> < rows.rows; ++set) {
      store(staged_ + set * kLanes<W>, Whole{}, result(set));
    }
    scatter_per_row(job_.problem, core::kOutput, rows.row, rows.rows, staged_);
  }

 private:
  const SoftmaxJob& job_;
  int thread_;
  bool direct_;
  bool streams_;
  InPlace<Out> output_;
  W* staged_;
};

}  // namespace softly::cpu::SOFTLY_ISA
