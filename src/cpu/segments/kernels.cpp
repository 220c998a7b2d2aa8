// Runs the operations of kernels/ over segments. Compiled once per instruction set.
#include "cpu/rows/cascade.hpp"
#include "cpu/rows/operations.hpp"
#include "cpu/rows/totals.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/segments/column.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace segments {
namespace {

/// Joins the lanes that lie a multiple of `across` apart.
template <int kRun = 1, class V, class Join>
SOFTLY_INLINE V fold_items(V v, int across, Join join) {
  if constexpr (kRun == kLanes<LaneOf<V>>) {
    return v;
  } else {
    if (kRun >= across) v = join_runs<kRun>(v, v, join, std::make_integer_sequence<int, kLanes<LaneOf<V>>>{});
    return fold_items<2 * kRun>(v, across, join);
  }
}

/// One thread's work on one tile.
template <class Op, class T>
class Tile {
  using W = typename Op::W;
  using V = Vec<W>;

 public:
  using Summary = typename Op::Summary;

  SOFTLY_INLINE Tile(const SegmentJob& job, int64_t tile)
      : pass_(job.problem.pass),
        op_(pass_),
        heads_(job.problem.heads),
        first_head_(tile * job.across),
        across_(job.across),
        width_(int(smaller<int64_t>(across_, heads_ - first_head_))),
        piece_length_(kPieceVectors * kLanes<W> / across_),
        input_(job, core::kInput, tile),
        upstream_(job, Op::kNeedsMax ? core::kInput : core::kUpstream, tile),
        output_(job, Op::kReduces ? core::kInput : core::kOutput, tile) {}

  [[nodiscard]] SOFTLY_INLINE int piece_length() const { return piece_length_; }

  SOFTLY_INLINE void run(int64_t segment, int64_t first, int64_t count) {
    if (count > piece_length_) return finish(segment, summarize(first, count), first, count);
    if (count == 0 && !Op::kReduces) return;
    const Piece piece = fetch(first, int(count));
    const Summary summary = summarize(piece);
    if constexpr (Op::kReduces) {
      put_results(segment, summary);
    } else {
      write(piece, summary.max, op_.ending(summary), factor_of(segment));
    }
  }

  /// Of `count` items, at least one, from the start of a piece.
  [[nodiscard]] SOFTLY_INLINE Summary summarize(int64_t first, int64_t count) {
    Summary levels[64];
    const Cascade<Op> cascade{levels};
    int64_t pieces = 0;
    each_piece(first, count, [&](const Piece& piece) { cascade.add(op_, pieces++, summarize(piece)); });
    return cascade.total(op_, pieces);
  }

  /// Writes the results of those items, given their segment's summary.
  SOFTLY_INLINE void finish(int64_t segment, const Summary& summary, int64_t first, int64_t count) {
    if constexpr (Op::kReduces) {
      put_results(segment, summary);
    } else {
      each_piece(first, count,
                 [&, ending = op_.ending(summary), factor = factor_of(segment)](const Piece& piece) {
                   write(piece, summary.max, ending, factor);
                 });
    }
  }

 private:
  struct Piece {
    int64_t first;
    int count;
    Vectors<T> input;
    Vectors<T> upstream;

    /// An operation without a maximum takes pairs, whose missing lanes are 0.
    template <class Part>
    [[nodiscard]] SOFTLY_INLINE auto get(int vector, Part part) const {
      const V first_values = load(input.data + vector * input.pitch, part);
      if constexpr (Op::kNeedsMax) {
        return first_values;
      } else {
        const Bundle<W, 2> pair{first_values, load(upstream.data + vector * upstream.pitch, part)};
        if constexpr (std::is_same_v<Part, First>) {
          return Bundle<W, 2>::of([&](int i) { return select_first(part.count, pair.at[i], V{}); });
        } else {
          return pair;
        }
      }
    }
  };

  SOFTLY_INLINE Piece fetch(int64_t first, int count) {
    return {first, count, input_.get(first, count),
            Op::kNeedsMax ? Vectors<T>{} : upstream_.get(first, count)};
  }

  SOFTLY_INLINE void each_piece(int64_t first, int64_t count, auto visit) {
    for (int64_t done = 0; done < count; done += piece_length_)
      visit(fetch(first + done, int(smaller<int64_t>(piece_length_, count - done))));
  }

  SOFTLY_INLINE void each_vector(const Piece& piece, auto visit) const {
    const unsigned elements = piece.count * across_;
    const auto whole = int(elements / kLanes<W>);
    for (int vector = 0; vector < whole; ++vector) visit(vector, Whole{});
    if (elements % kLanes<W> != 0) visit(whole, First{int(elements % kLanes<W>)});
  }

  /// Each head's is in all of its lanes.
  [[nodiscard]] SOFTLY_INLINE Summary summarize(const Piece& piece) const {
    V max = splat(Format<W>::kLowest);
    if constexpr (Op::kNeedsMax) {
      each_vector(piece, [&](int vector, auto part) { max = larger(piece.get(vector, part), max); });
      max = fold_items(max, across_, Larger{});
    }
    typename Op::Sums sums{};
    each_vector(piece, [&](int vector, auto part) { sums = sums + op_.terms(piece.get(vector, part), max); });
    return {max, Op::Sums::of([&](int i) { return fold_items(sums.at[i], across_, Add{}); })};
  }

  SOFTLY_INLINE void write(const Piece& piece, V max, const auto& ending, V factor) {
    const Vectors<T> room = output_.room(piece.first);
    each_vector(piece, [&](int vector, auto part) {
      if constexpr (Op::kKeepsTerms) {
        store(room.data + vector * room.pitch, part,
              op_.result(ending, op_.terms(piece.get(vector, part), max).at[0]) * factor);
      } else {
        store(room.data + vector * room.pitch, part, op_.result(ending, piece.get(vector, part)));
      }
    });
    output_.put(piece.first, piece.count);
  }

  [[nodiscard]] SOFTLY_INLINE T& value_of(core::Operand operand, int64_t segment, int head) const {
    return static_cast<T*>(
        pass_.array[operand].data)[pass_.row_offset(operand, segment * heads_ + first_head_ + head)];
  }

  /// logsumexp's gradient is a softmax times this.
  [[nodiscard]] SOFTLY_INLINE V factor_of(int64_t segment) const {
    if (!Op::kKeepsTerms || !pass_.is_gradient()) return splat(W{1});
    T lanes[kLanes<W>];
    for (int lane = 0; lane < kLanes<W>; ++lane)
      lanes[lane] = value_of(core::kUpstream, segment, smaller(lane & (across_ - 1), width_ - 1));
    return load(lanes, Whole{});
  }

  SOFTLY_INLINE void put_results(int64_t segment, const Summary& summary) const {
    T lanes[kLanes<W>];
    store(lanes, Whole{}, op_.result(summary));
    for (int head = 0; head < width_; ++head) value_of(core::kOutput, segment, head) = lanes[head];
  }

  const core::RowProblem& pass_;
  Op op_;
  int64_t heads_;
  int64_t first_head_;
  int across_;
  int width_;
  int piece_length_;
  Column<T> input_;
  Column<T> upstream_;  // these two stand idle where the operation has no such array of items
  Column<T> output_;
};

template <class Work>
void share(const SegmentJob& job, int64_t tasks, const Work& work) {
  run_shares({int(smaller<int64_t>(job.team.threads, tasks > 0 ? tasks : 1)), job.team.subnormals}, tasks,
             work);
}

template <class Op, class T>
[[gnu::flatten]] void run_task(const SegmentJob& job, int64_t task) {
  const core::Counts offsets = job.problem.segments.offsets;
  const int64_t run = task / job.tiles;
  const int64_t longest = SegmentJob::kHugeElements / job.across;
  Tile<Op, T> tile(job, task % job.tiles);
  for (int64_t segment = job.run_starts[run], end = job.run_starts[run + 1]; segment < end; ++segment) {
    const int64_t first = offsets[segment];
    const int64_t count = offsets[segment + 1] - first;
    if (count <= longest) tile.run(segment, first, count);
  }
}

/// Parts of 2^k pieces are subtrees of the cascade, so the bits are those of one thread.
template <class Op, class T>
void run_huge(const SegmentJob& job, int64_t segment, int64_t tile) {
  constexpr int kMostParts = 256;
  const int64_t first = job.problem.segments.offsets[segment];
  const int64_t count = job.problem.segments.offsets[segment + 1] - first;
  int64_t part_length = 8 * Tile<Op, T>(job, tile).piece_length();
  while (part_length * kMostParts < count) part_length *= 2;
  const int64_t parts = core::ceil_div(count, part_length);

  typename Op::Summary summaries[kMostParts];
  share(job, parts, [&](const Share& own) {
    Tile<Op, T> worker(job, tile);
    for (int64_t part = own.first; part < own.end; ++part)
      summaries[part] =
          worker.summarize(first + part * part_length, smaller(part_length, count - part * part_length));
  });
  const Op op(job.problem.pass);
  typename Op::Summary levels[9];
  for (int64_t part = 0; part < parts; ++part) Cascade<Op>{levels}.add(op, part, summaries[part]);
  const auto total = Cascade<Op>{levels}.total(op, parts);
  share(job, Op::kReduces ? 1 : parts, [&](const Share& own) {
    const int64_t before = own.first * part_length;
    Tile<Op, T>(job, tile).finish(segment, total, first + before,
                                  smaller(own.end * part_length, count) - before);
  });
}

template <class Op, class T>
void run_operation(const SegmentJob& job) {
  share(job, job.runs * job.tiles, [&](const Share& own) {
    for (int64_t task = own.first; task < own.end; ++task) run_task<Op, T>(job, task);
  });
  for (int64_t task = 0; task < job.huge_count * job.tiles; ++task)
    run_huge<Op, T>(job, job.huge[task / job.tiles], task % job.tiles);
}

template <class T>
void run_type(const SegmentJob& job) {
  using W = Work<T>;
  const core::RowProblem& pass = job.problem.pass;
  const bool logarithmic = pass.operation == Operation::log_softmax;
  if (pass.reduces()) return run_operation<Logsumexp<W>, T>(job);
  if (pass.from_result())
    return logarithmic ? run_operation<Gradient<W, true>, T>(job) : run_operation<Gradient<W, false>, T>(job);
  logarithmic ? run_operation<LogSoftmax<W>, T>(job) : run_operation<Softmax<W>, T>(job);
}

}  // namespace
}  // namespace segments

template <>
void run(const SegmentJob& job) {
  switch (job.problem.pass.array[core::kInput].dtype) {
    case Dtype::f16: return segments::run_type<F16>(job);
    case Dtype::bf16: return segments::run_type<Bf16>(job);
    case Dtype::f32: return segments::run_type<float>(job);
    default: return segments::run_type<double>(job);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
