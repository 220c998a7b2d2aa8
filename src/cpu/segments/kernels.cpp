// Runs softmax, log_softmax, logsumexp or a gradient over each segment. Compiled once per instruction set.
#include "cpu/rows/gradients.hpp"
#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/operations.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/segments/access.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace segments {
namespace {

/// Joins the lanes that hold the same head, which lie a multiple of `vector_heads` apart.
template <int kStride = 1, class V, class Join>
SOFTLY_INLINE V fold_items(V v, int vector_heads, Join join) {
  if constexpr (kStride == kLanes<LaneOf<V>>) {
    return v;
  } else {
    if (kStride >= vector_heads)
      v = butterfly<kStride>(v, v, join, std::make_integer_sequence<int, kLanes<LaneOf<V>>>{});
    return fold_items<2 * kStride>(v, vector_heads, join);
  }
}

/// One thread's work on one lane set of heads.
template <class Op, class T>
class SegmentKernel {
  using W = typename Op::W;
  using V = Vec<W>;

 public:
  using State = typename Op::State;

  SOFTLY_INLINE SegmentKernel(const SegmentJob& job, int64_t set)
      : pass_(job.problem.pass),
        op_(pass_),
        heads_(job.problem.heads),
        first_head_(set * job.vector_heads),
        vector_heads_(job.vector_heads),
        width_(int(smaller<int64_t>(vector_heads_, heads_ - first_head_))),
        piece_length_(kPieceVectors * kLanes<W> / vector_heads_),
        input_(job, core::kInput, set),
        upstream_(job, Op::kNeedsMax ? core::kInput : core::kUpstream, set),
        output_(job, Op::kOneResult ? core::kInput : core::kOutput, set) {}

  [[nodiscard]] SOFTLY_INLINE int piece_length() const { return piece_length_; }

  SOFTLY_INLINE void run(int64_t segment, int64_t first, int64_t count) {
    if (count > piece_length_) return finish(segment, reduce(first, count), first, count);
    if (count == 0 && !Op::kOneResult) return;
    const Piece piece = fetch(first, int(count));
    const State state = reduce(piece);
    if constexpr (Op::kOneResult) {
      put_results(segment, state);
    } else {
      write(piece, state.max, op_.ending(state), factor_of(segment));
    }
  }

  /// The state of `count` items, at least one, from position `first`, at which a piece starts.
  [[nodiscard]] SOFTLY_INLINE State reduce(int64_t first, int64_t count) {
    State levels[64];
    const MergeTree<Op> tree{levels};
    int64_t pieces = 0;
    each_piece(first, count, [&](const Piece& piece) { tree.add(op_, pieces++, reduce(piece)); });
    return tree.total(op_, pieces);
  }

  /// Writes the results of those items, given their segment's state.
  SOFTLY_INLINE void finish(int64_t segment, const State& state, int64_t first, int64_t count) {
    if constexpr (Op::kOneResult) {
      put_results(segment, state);
    } else {
      each_piece(first, count,
                 [&, ending = op_.ending(state), factor = factor_of(segment)](const Piece& piece) {
                   write(piece, state.max, ending, factor);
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
    template <class Mask>
    [[nodiscard]] SOFTLY_INLINE auto get(int vector, Mask mask) const {
      const V first_values = load(input.data + vector * input.pitch, mask);
      if constexpr (Op::kNeedsMax) {
        return first_values;
      } else {
        const Bundle<W, 2> pair{first_values, load(upstream.data + vector * upstream.pitch, mask)};
        if constexpr (std::is_same_v<Mask, First>) {
          return Bundle<W, 2>::of([&](int i) { return select_first(mask.count, pair.at[i], V{}); });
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
    const unsigned elements = piece.count * vector_heads_;
    const auto whole = int(elements / kLanes<W>);
    for (int vector = 0; vector < whole; ++vector) visit(vector, Whole{});
    if (elements % kLanes<W> != 0) visit(whole, First{int(elements % kLanes<W>)});
  }

  /// Each head's state is in all of that head's lanes.
  [[nodiscard]] SOFTLY_INLINE State reduce(const Piece& piece) const {
    V max = splat(Format<W>::kLowest);
    if constexpr (Op::kNeedsMax) {
      each_vector(piece, [&](int vector, auto mask) { max = larger(piece.get(vector, mask), max); });
      max = fold_items(max, vector_heads_, Larger{});
    }
    typename Op::Sums sums{};
    each_vector(piece, [&](int vector, auto mask) { sums = sums + op_.terms(piece.get(vector, mask), max); });
    return {max, Op::Sums::of([&](int i) { return fold_items(sums.at[i], vector_heads_, Add{}); })};
  }

  SOFTLY_INLINE void write(const Piece& piece, V max, const auto& ending, V factor) {
    const Vectors<T> room = output_.room(piece.first);
    each_vector(piece, [&](int vector, auto mask) {
      if constexpr (Op::kKeepsTerms) {
        store(room.data + vector * room.pitch, mask,
              op_.result(ending, op_.terms(piece.get(vector, mask), max).at[0]) * factor);
      } else {
        store(room.data + vector * room.pitch, mask, op_.result(ending, piece.get(vector, mask)));
      }
    });
    output_.put(piece.first, piece.count);
  }

  [[nodiscard]] SOFTLY_INLINE T& value_of(core::Operand operand, int64_t segment, int head) const {
    return static_cast<T*>(
        pass_.array[operand].data)[pass_.row_offset(operand, segment * heads_ + first_head_ + head)];
  }

  /// The segment's upstream gradient, by which logsumexp's gradient multiplies a softmax. Otherwise it is 1.
  [[nodiscard]] SOFTLY_INLINE V factor_of(int64_t segment) const {
    if (!Op::kKeepsTerms || !pass_.is_gradient()) return splat(W{1});
    T lanes[kLanes<W>];
    for (int lane = 0; lane < kLanes<W>; ++lane)
      lanes[lane] = value_of(core::kUpstream, segment, smaller(lane & (vector_heads_ - 1), width_ - 1));
    return load(lanes, Whole{});
  }

  SOFTLY_INLINE void put_results(int64_t segment, const State& state) const {
    T lanes[kLanes<W>];
    store(lanes, Whole{}, op_.result(state));
    for (int head = 0; head < width_; ++head) value_of(core::kOutput, segment, head) = lanes[head];
  }

  const core::RowProblem& pass_;
  Op op_;
  int64_t heads_;
  int64_t first_head_;
  int vector_heads_;
  int width_;
  int piece_length_;
  ItemAccess<T> input_;
  ItemAccess<T> upstream_;  // these two are unused where the operation has no such array of items
  ItemAccess<T> output_;
};

template <class Work>
void share(const SegmentJob& job, int64_t tasks, const Work& work) {
  run_shares({int(smaller<int64_t>(job.workers.threads, tasks > 0 ? tasks : 1)), job.workers.subnormals},
             tasks, work);
}

template <class Op, class T>
[[gnu::flatten]] void run_task(const SegmentJob& job, int64_t task) {
  const core::Counts offsets = job.problem.segments.offsets;
  const int64_t range = task / job.lane_sets;
  const int64_t longest = SegmentJob::kHugeElements / job.vector_heads;
  SegmentKernel<Op, T> kernel(job, task % job.lane_sets);
  for (int64_t segment = job.range_starts[range], end = job.range_starts[range + 1]; segment < end;
       ++segment) {
    const int64_t first = offsets[segment];
    const int64_t count = offsets[segment + 1] - first;
    if (count <= longest) kernel.run(segment, first, count);
  }
}

/// Parts of 2^k pieces are subtrees of the MergeTree, so the bits are those of one thread.
template <class Op, class T>
void run_huge(const SegmentJob& job, int64_t segment, int64_t set) {
  constexpr int kMostParts = 256;
  const int64_t first = job.problem.segments.offsets[segment];
  const int64_t count = job.problem.segments.offsets[segment + 1] - first;
  int64_t part_length = 8 * SegmentKernel<Op, T>(job, set).piece_length();
  while (part_length * kMostParts < count) part_length *= 2;
  const int64_t parts = core::ceil_div(count, part_length);

  typename Op::State states[kMostParts];
  share(job, parts, [&](const Share& own) {
    SegmentKernel<Op, T> kernel(job, set);
    for (int64_t part = own.first; part < own.end; ++part)
      states[part] =
          kernel.reduce(first + part * part_length, smaller(part_length, count - part * part_length));
  });
  const Op op(job.problem.pass);
  typename Op::State levels[9];
  for (int64_t part = 0; part < parts; ++part) MergeTree<Op>{levels}.add(op, part, states[part]);
  const auto total = MergeTree<Op>{levels}.total(op, parts);
  share(job, Op::kOneResult ? 1 : parts, [&](const Share& own) {
    const int64_t before = own.first * part_length;
    SegmentKernel<Op, T>(job, set).finish(segment, total, first + before,
                                          smaller(own.end * part_length, count) - before);
  });
}

template <class Op, class T>
void run_operation(const SegmentJob& job) {
  share(job, job.ranges * job.lane_sets, [&](const Share& own) {
    for (int64_t task = own.first; task < own.end; ++task) run_task<Op, T>(job, task);
  });
  for (int64_t task = 0; task < job.huge_count * job.lane_sets; ++task)
    run_huge<Op, T>(job, job.huge[task / job.lane_sets], task % job.lane_sets);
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
